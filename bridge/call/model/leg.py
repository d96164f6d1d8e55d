"""Keeps a configured session available to the call: opens, watches and replaces sessions.

The leg has at most two sessions open: the one in use, and either a candidate or the loser of a
race. It knows nothing of the conversation, and queues each change, which `Recovery`
acts on.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from random import Random

from bridge import causes
from bridge.call import events
from bridge.call.commands import CancelResponse, CloseSession, Command, OpenSession
from bridge.call.events import Failure, Remedy
from bridge.call.model.candidate import Candidate, Stage
from bridge.call.model.changes import (
    Change,
    GaveUp,
    Lost,
    Outrun,
    ResetBegan,
    ResetFailed,
    Switched,
)
from bridge.call.model.detectors.liveness import Liveness
from bridge.call.model.provider_choice import ProviderChoice
from bridge.call.model.provider_health import ProviderHealth
from bridge.call.model.reset import ResetPlan
from bridge.call.model.retries import Retries
from bridge.call.profile import Profile

CONNECT_SECONDS = 5.0
CONFIGURE_SECONDS = 3.0
MOST_DEAD_SPARES = 2  # how many may be skipped before a dead spare counts as a failure
RIVAL_RETRY_SECONDS = 2.0
LOSER_SECONDS = 1.0  # how long the loser of a race has to report what its response has cost


class ModelLegState(Enum):
    OFF = auto()
    OPENING = auto()  # no session is in use
    UP = auto()
    STALLED = auto()  # the session in use has gone quiet, and its replacement is being prepared
    SUSPECT = auto()  # the session is alive but may not be serving, and a rival is being prepared
    RESETTING = auto()


class Proof(Enum):
    """What a rival has to do to win."""

    SPEECH_START = auto()  # report the start of speech that the session in use has ignored
    SPEECH_END = auto()  # report the end of a turn that the session in use has left open
    REPLY = auto()  # speak, or call any tool, before the session in use does
    ANSWER = auto()  # the same, but not by choosing silence, as the session in use may have done
    OTHER_PROVIDER = auto()  # be ready at another provider, because only that can do better


@dataclass(frozen=True, slots=True)
class SuspectedFault:
    """A reason to prepare a rival. The session in use is kept until the rival wins."""

    failure: Failure
    since: float
    proof: Proof
    may_be_slow: bool = False  # the session shows no fault, so losing the race is no outage
    # For `SPEECH_END`, a position in the open turn. The rival also reports earlier turns' ends.
    ends_after: int = 0

    @property
    def needs_reply(self) -> bool:
        return self.proof in (Proof.REPLY, Proof.ANSWER)

    @property
    def needs_other_provider(self) -> bool:
        return self.proof is Proof.OTHER_PROVIDER


@dataclass(frozen=True, slots=True)
class _Loser:
    """A session that has lost a race, and whose response has been cancelled. The provider reports a
    response's tokens only when it ends, so the session stays open until then."""

    number: int
    response_id: str
    close_at: float


class ModelLeg:
    def __init__(
        self,
        out: list[Command],
        profile: Profile,
        providers: Sequence[ProviderHealth],
        random: Random,
    ) -> None:
        self.state = ModelLegState.OFF
        self.session: int | None = None  # the number of the session in use
        self.started_at = 0.0
        self.last_failure = Failure(causes.CONNECT_TIMEOUT)
        self.liveness = Liveness(out, profile.frozen_after_seconds)
        self._out = out
        self._changes: deque[Change] = deque()
        self._retries = Retries(profile.retry_for_seconds, random)
        self._providers = ProviderChoice(providers)
        self._provider = 0  # of the session in use
        self._candidate: Candidate | None = None
        self._loser: _Loser | None = None
        self._sessions_opened = 0
        self._dead_spares = 0
        self._rivals_tried, self._next_rival_at = 0, 0.0
        self._reset_after_seconds = profile.reset_after_seconds
        self._reset = ResetPlan(0.0, 0.0, 0.0)
        self._failed_resets = 0

    @property
    def deadlines(self) -> list[float | None]:
        liveness, reset = self.liveness, self._reset
        if self.state is ModelLegState.UP and self._loser is None:
            return [reset.due_at, liveness.ping_at, liveness.stalls_at]
        if self.state is ModelLegState.OFF:
            return []
        candidate, loser = self._candidate, self._loser
        times = [candidate.deadline if candidate else None, loser.close_at if loser else None]
        if self.state is ModelLegState.OPENING:
            return [*times, self._retries.next_at, self._retries.give_up_at]
        times += [self._next_rival_at, reset.due_at, reset.forced_at]
        return [*times, liveness.ping_at, liveness.stalls_at]

    @property
    def rival(self) -> int | None:
        """The number of the candidate that is racing the session in use, if there is one."""
        candidate = self._candidate
        return candidate.number if candidate and candidate.stage is Stage.RACING else None

    @property
    def reset_due_at(self) -> float | None:
        """When the session's reset first fell due, however often it has been postponed since."""
        return None if self.session is None else self._reset.first_due_at

    @property
    def has_candidate(self) -> bool:
        return self._candidate is not None

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def take_change(self) -> Change | None:
        """Removes and returns the oldest change, or returns None if none is waiting."""
        return self._changes.popleft() if self._changes else None

    def discard_changes(self) -> None:
        self._changes.clear()

    def start(self, now: float, served_before: bool) -> None:
        """Starts to open a session. `served_before` says whether one has ever served this call."""
        self.state, self.started_at = ModelLegState.OPENING, now
        if served_before:
            self._providers.trust_all()
        if self._providers.all_ruled_out:
            self._give_up()
        elif not self._sessions_opened and (failure := self._providers.down_failure()):
            self._changes.append(Lost(failure, now))
            self.abandon(failure)

    def stop(self) -> None:
        self._close_loser()
        self._close_candidate()
        self._close_session()
        self.state = ModelLegState.OFF

    def receive(self, session: int, event: events.SessionEvent, now: float) -> bool:
        """Handles any session's event. Returns whether that session is still the one in use."""
        candidate = self._candidate
        if candidate and session == candidate.number and (failure := candidate.receive(event, now)):
            self._candidate_failed(candidate, failure, now)
        if session != self.session:
            if self._loser and session == self._loser.number:
                self._receive_from_loser(self._loser, event)
            return False
        if not isinstance(event, events.SessionEnded) or event.clean:
            self.liveness.note_sign_of_life(now)
        if isinstance(event, events.Pong):
            self.liveness.pong(event.ping_sent_at, now)
        elif failure := events.fatal_to_session(event):
            self.lose(failure, self.liveness.last_sign_at, now)
        return session == self.session

    def lose(self, failure: Failure, since: float, now: float, provider: int | None = None) -> None:
        """Closes the session in use as failed, and schedules its replacement.

        A fatal failure also rules out `provider`, which by default is that of the session in use.
        """
        self._close_session()
        self.state = ModelLegState.OPENING
        self._changes.append(Lost(failure, since))
        self.last_failure = failure
        self._retries.failed(since, now)
        if failure.remedy is Remedy.GIVE_UP:
            self._providers.rule_out(self._provider if provider is None else provider)
            self._retries.skip_delay(now)
            if self._providers.all_ruled_out:
                self._give_up()

    def abandon(self, failure: Failure) -> None:
        """Gives up at once, because no session of any provider could do better."""
        self.last_failure = failure
        self._give_up()

    def take_rival(self) -> int | None:
        """Enters a ready candidate in a race with the suspect session, and returns its number.
        Returns None if no candidate is ready."""
        candidate = self._candidate
        if self.state is ModelLegState.SUSPECT and candidate and candidate.stage is Stage.READY:
            candidate.start_racing()
            self._rivals_tried += 1
        return self.rival

    def drop_rival(self, response_id: str, now: float) -> None:
        """Dismisses the rival. `response_id` names its unfinished response, if it has one."""
        if (rival := self.rival) is not None:
            self._candidate = None
            self._dismiss(rival, response_id, now)

    def rival_won(self, fault: SuspectedFault, response_id: str, now: float) -> None:
        """Replaces the session in use with the candidate, and reports any fault as real.
        `response_id` names the unfinished response of the session in use, if it has one."""
        assert self._candidate is not None
        assert self.session is not None
        loser, self.session = self.session, None
        self._dismiss(loser, response_id, now)
        if not fault.needs_reply:
            self.lose(fault.failure, fault.since, now)
        elif not fault.may_be_slow:
            # The caller is being answered, so this does not use up the time allowed for retries.
            self._changes.append(Outrun(fault.failure, fault.since))
        self._switch(self._candidate, now)

    def reset_now(self, now: float) -> None:
        self._reset = self._reset.brought_forward(now)

    def confirm_stall(self, now: float) -> None:
        """Stops waiting for a stalled session to answer, which turns the stall into an outage."""
        if self.state is ModelLegState.STALLED:
            self.lose(Failure(causes.FROZEN), self.liveness.last_sign_at, now)

    def advance(self, now: float, between_turns: bool, suspected: SuspectedFault | None) -> None:
        """Judges the session in use, and then opens, uses or drops a candidate to match."""
        if self._loser and now >= self._loser.close_at:
            self._close_loser()
        if self._candidate and (timeout := self._candidate.timeout(now)):
            self._candidate_failed(self._candidate, timeout, now)
        if self.session is not None:
            self.liveness.advance(self.session, now)
            if suspected and suspected.needs_other_provider:
                self._providers.note_rate_limit(self._provider, now)
            self.state = self._judge_session(suspected, now)
        if self._candidate and not self._is_wanted(self._candidate, suspected):
            self._close_candidate()

        if self.state in (ModelLegState.OFF, ModelLegState.UP):
            return
        if self._candidate and self._candidate.stage in (Stage.READY, Stage.RACING):
            self._switch_if_due(self._candidate, between_turns, suspected, now)
        elif self._retries.is_out_of_time(now):
            self._give_up()
        elif self._candidate is None:
            self._open_if_due(now)

    def _judge_session(self, suspected: SuspectedFault | None, now: float) -> ModelLegState:
        stalls_at = self.liveness.stalls_at
        if stalls_at is not None and now >= stalls_at:
            return ModelLegState.STALLED
        if suspected and suspected.needs_other_provider:
            return ModelLegState.SUSPECT if self._providers.usable(now) else ModelLegState.UP
        # A reset needs no race, because the next session will hear whatever this one has missed.
        # But it waits for a pause in the conversation, and there is none while a reply is owed.
        awaits_reply = suspected is not None and suspected.needs_reply
        if now >= (self._reset.forced_at if awaits_reply else self._reset.due_at):
            return ModelLegState.RESETTING
        return ModelLegState.SUSPECT if suspected else ModelLegState.UP

    def _is_wanted(self, candidate: Candidate, suspected: SuspectedFault | None) -> bool:
        if self.state is ModelLegState.SUSPECT and suspected and suspected.needs_other_provider:
            return candidate.provider != self._provider and candidate.stage is not Stage.RACING
        return self.state not in (ModelLegState.OFF, ModelLegState.UP)

    def _switch_if_due(
        self, ready: Candidate, between_turns: bool, suspected: SuspectedFault | None, now: float
    ) -> None:
        if self.state is ModelLegState.SUSPECT:
            if suspected and suspected.needs_other_provider:
                self.rival_won(suspected, "", now)
        elif (
            self.state is not ModelLegState.RESETTING
            or between_turns
            or now >= self._reset.forced_at
        ):
            self._switch(ready, now)

    def _open_if_due(self, now: float) -> None:
        for_rival = self.state is ModelLegState.SUSPECT
        if now < (self._next_rival_at if for_rival else self._retries.next_at):
            return
        self._close_loser()
        self._sessions_opened += 1
        number, provider = self._sessions_opened, self._choose_provider(now)
        self._candidate = Candidate(
            self._out, number, provider, CONNECT_SECONDS, CONFIGURE_SECONDS, now
        )
        self._out.append(OpenSession(number, provider))
        if self.state is ModelLegState.RESETTING:
            self._changes.append(ResetBegan())

    def _choose_provider(self, now: float) -> int:
        if self.state is ModelLegState.SUSPECT:
            return self._providers.choose(self._rivals_tried, now)
        # One failure is usually just a bad session. From the second failure on, the providers
        # alternate, so that no caller has to wait until the first provider is known to be down.
        opening = self.state is ModelLegState.OPENING
        failures = self._retries.failures if opening else self._failed_resets
        return self._providers.choose(max(failures - 1, 0), now)

    def _candidate_failed(self, candidate: Candidate, failure: Failure, now: float) -> None:
        self._close_candidate()
        dead_spare = candidate.spare and failure.remedy is Remedy.RECONNECT
        if dead_spare and self._dead_spares < MOST_DEAD_SPARES:
            # Whatever ended a session often ends the spares too, so a dead spare is no evidence
            # that a new connection would fail.
            self._dead_spares += 1
        elif self.state is ModelLegState.SUSPECT:
            self._rivals_tried += 1
            self._next_rival_at = now + RIVAL_RETRY_SECONDS
        elif self.state is ModelLegState.RESETTING:
            self._failed_resets += 1
            self._reset = self._reset.retried(now)
            self._changes.append(ResetFailed(failure))
        else:
            self.confirm_stall(now)
            refused = failure.remedy is Remedy.GIVE_UP
            if refused and self._providers.take_retry(candidate.provider, failure):
                failure = replace(failure, remedy=Remedy.RECONNECT)
            self.lose(failure, candidate.opened_at, now, candidate.provider)

    def _switch(self, candidate: Candidate, now: float) -> None:
        self.confirm_stall(now)
        # Without this check, sessions that each open at once and then fail would loop for ever.
        if self._retries.is_out_of_time(now):
            self._give_up()
            return
        if candidate.provider != self._provider:
            self.liveness.forget_pongs()
        self._changes.append(Switched(candidate, planned=self.state is ModelLegState.RESETTING))
        self._close_session()
        self.session, self._candidate, self.state = candidate.number, None, ModelLegState.UP
        self._provider = candidate.provider
        self._failed_resets = self._dead_spares = self._rivals_tried = 0
        self._providers.trust(candidate.provider)
        self._retries.restored(now)
        self._reset = ResetPlan.for_session(self._reset_after_seconds, candidate.expires_at, now)
        self.liveness.session_started(candidate.number, now)

    def _give_up(self) -> None:
        self.stop()
        self._changes.append(GaveUp(self.last_failure))

    def _dismiss(self, session: int, response_id: str, now: float) -> None:
        if response_id:
            self._out.append(CancelResponse(session, response_id))
            self._loser = _Loser(session, response_id, now + LOSER_SECONDS)
        else:
            self._out.append(CloseSession(session))

    def _receive_from_loser(self, loser: _Loser, event: events.SessionEvent) -> None:
        done = isinstance(event, events.ResponseDone) and event.response_id == loser.response_id
        if done or events.fatal_to_session(event):
            self._close_loser()

    def _close_loser(self) -> None:
        if self._loser is not None:
            self._out.append(CloseSession(self._loser.number))
            self._loser = None

    def _close_session(self) -> None:
        if self.session is not None:
            self._out.append(CloseSession(self.session))
            self.session = None

    def _close_candidate(self) -> None:
        if self._candidate is not None:
            self._out.append(CloseSession(self._candidate.number))
            self._candidate = None
