"""Keeps a configured session available to the call: opens, watches and replaces sessions."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from random import Random

from bridge import causes
from bridge.call import events
from bridge.call.commands import CloseSession, Command, Configure, OpenSession
from bridge.call.events import Failure, Remedy
from bridge.call.model.liveness import Liveness
from bridge.call.model.provider_health import ProviderHealth
from bridge.call.model.reset import ResetPlan
from bridge.call.model.retries import Retries
from bridge.call.profile import Profile

CONNECT_SECONDS = 5.0
CONFIGURE_SECONDS = 3.0
MOST_DEAD_SPARES = 2
RIVAL_RETRY_SECONDS = 2.0
# A provider whose rate limit a call has met is the last choice for this long.
LIMITED_SECONDS = 60.0


class ModelLegState(Enum):
    OFF = auto()
    OPENING = auto()  # no session is in use
    UP = auto()
    STALLED = auto()  # the session in use has gone quiet, and its replacement is being prepared
    SUSPECT = auto()  # it is alive but may not be serving, and a rival is being prepared
    RESETTING = auto()


class Stage(Enum):
    CONNECTING = auto()
    CONFIGURING = auto()
    READY = auto()
    RACING = auto()  # it has been given the call's context and audio, so it has no other use


@dataclass(slots=True)
class Candidate:
    """A session that is being prepared."""

    number: int
    provider: int
    opened_at: float
    deadline: float
    stage: Stage = Stage.CONNECTING
    expires_at: float | None = None
    spare: bool = False
    connected_at: float = 0.0


@dataclass(frozen=True, slots=True)
class SuspectedFault:
    """A reason to prepare a rival beside the session in use. That is kept until the rival wins."""

    failure: Failure
    since: float
    needs_other_provider: bool = (
        False  # only another provider can do better, and it wins by being ready
    )


# What the leg tells the call


@dataclass(frozen=True, slots=True)
class Lost:
    failure: Failure
    since: float


@dataclass(frozen=True, slots=True)
class Switched:
    session: Candidate
    planned: bool


@dataclass(frozen=True, slots=True)
class ResetBegan:
    pass


@dataclass(frozen=True, slots=True)
class ResetFailed:
    failure: Failure


@dataclass(frozen=True, slots=True)
class GaveUp:
    failure: Failure


Notice = Lost | Switched | ResetBegan | ResetFailed | GaveUp


class ModelLeg:
    def __init__(
        self,
        out: list[Command],
        profile: Profile,
        providers: Sequence[ProviderHealth],
        random: Random,
    ) -> None:
        self.state = ModelLegState.OFF
        self.session: int | None = None
        self.started_at = 0.0
        self.notices: deque[Notice] = deque()
        self.liveness = Liveness(out, profile.frozen_after_seconds)
        self._out = out
        self._reset_after_seconds = profile.reset_after_seconds
        self._retries = Retries(profile.retry_for_seconds, random)
        self._providers = dict(enumerate(providers))  # less those that have refused this call
        self._provider = 0  # of the session in use
        self._trusted: set[int] = set()  # providers whose next refusal may be a stray one
        self._limited_until: dict[int, float] = {}
        self._rivals, self._next_rival_at = 0, 0.0
        self._failed_resets = 0
        self._dead_spares = 0
        self._reset = ResetPlan(0.0, 0.0, 0.0)
        self._candidate: Candidate | None = None
        self._opened = 0
        self.last_failure = Failure(causes.CONNECT_TIMEOUT)

    @property
    def deadlines(self) -> list[float | None]:
        if self.state is ModelLegState.OFF:
            return []
        times: list[float | None] = [self._candidate.deadline if self._candidate else None]
        if self.state is ModelLegState.OPENING:
            return [*times, self._retries.next_at, self._retries.give_up_at]
        liveness, reset = self.liveness, self._reset
        times += [self._next_rival_at, reset.due_at, reset.forced_at]
        return [*times, liveness.ping_at, liveness.stalls_at]

    @property
    def rival(self) -> int | None:
        candidate = self._candidate
        return candidate.number if candidate and candidate.stage is Stage.RACING else None

    @property
    def reset_due_at(self) -> float | None:
        """However often it has been put off since."""
        return None if self.session is None else self._reset.first_due_at

    def start(self, now: float, served_before: bool) -> None:
        self.state, self.started_at = ModelLegState.OPENING, now
        if served_before:
            self._trusted = set(self._providers)
        if not self._providers:
            self._give_up()
        elif not self._opened and all(health.down for health in self._providers.values()):
            failure = self._providers[0].failure
            self.last_failure = Failure(causes.PROVIDER_DOWN, failure.cause if failure else "")
            self.notices.append(Lost(self.last_failure, now))
            self._give_up()

    def stop(self) -> None:
        self._close_candidate()
        self._close_session()
        self.state = ModelLegState.OFF

    def receive(self, session: int, event: events.SessionEvent, now: float) -> bool:
        """Returns whether the event is from the session in use, and that session goes on."""
        if self._candidate and session == self._candidate.number:
            self._prepare(self._candidate, event, now)
        if session != self.session:
            return False
        if not isinstance(event, events.SessionEnded) or event.clean:
            self.liveness.note_sign_of_life(now)
        if isinstance(event, events.Pong):
            self.liveness.pong(event.ping_sent_at, now)
        elif failure := events.fatal_to_session(event):
            self.lose(failure, self.liveness.last_sign_at, now)
        return session == self.session

    def lose(self, failure: Failure, since: float, now: float, provider: int | None = None) -> None:
        self._close_session()
        self.state = ModelLegState.OPENING
        self.notices.append(Lost(failure, since))
        self.last_failure = failure
        self._retries.failed(since, now)
        if failure.remedy is Remedy.GIVE_UP:
            self._providers.pop(self._provider if provider is None else provider, None)
            self._retries.next_at = now
            if not self._providers:
                self._give_up()

    def abandon(self, failure: Failure) -> None:
        """Gives up at once, because no session of any provider could do better."""
        self.last_failure = failure
        self._give_up()

    def take_rival(self) -> int | None:
        """Returns a session that is ready to race the one in doubt, if there is one."""
        candidate = self._candidate
        if self.state is ModelLegState.SUSPECT and candidate and candidate.stage is Stage.READY:
            candidate.stage = Stage.RACING
            self._rivals += 1
        return self.rival

    def drop_rival(self) -> None:
        if self.rival is not None:
            self._close_candidate()

    def rival_won(self, suspected: SuspectedFault, now: float) -> None:
        assert self._candidate is not None
        self.lose(suspected.failure, suspected.since, now)
        self._switch(self._candidate, now)

    def reset_now(self, now: float) -> None:
        self._reset = self._reset.brought_forward(now)

    def confirm_stall(self, now: float) -> None:
        """Stops waiting for a quiet session to answer, which makes the stall an outage."""
        if self.state is ModelLegState.STALLED:
            self.lose(Failure(causes.FROZEN), self.liveness.last_sign_at, now)

    def advance(self, now: float, between_turns: bool, suspected: SuspectedFault | None) -> None:
        candidate = self._candidate
        preparing = (Stage.CONNECTING, Stage.CONFIGURING)
        if candidate and candidate.stage in preparing and now >= candidate.deadline:
            connecting = candidate.stage is Stage.CONNECTING
            cause = causes.CONNECT_TIMEOUT if connecting else causes.CONFIGURATION_TIMEOUT
            self._candidate_failed(candidate, Failure(cause), now)
        if self.session is not None:
            self.liveness.advance(self.session, now)
            if suspected and suspected.needs_other_provider:
                self._limited_until[self._provider] = now + LIMITED_SECONDS
            self.state = self._judge_session(suspected, now)
        if self._candidate and not self._is_wanted(self._candidate, suspected):
            self._close_candidate()

        if self.state in (ModelLegState.OFF, ModelLegState.UP):
            return
        if self._candidate and self._candidate.stage is Stage.READY:
            self._use(self._candidate, between_turns, suspected, now)
        elif self._out_of_time(now):
            self._give_up()
        elif self._candidate is None:
            self._open(now)

    def _is_wanted(self, candidate: Candidate, suspected: SuspectedFault | None) -> bool:
        if self.state is ModelLegState.SUSPECT and suspected and suspected.needs_other_provider:
            return candidate.provider != self._provider and candidate.stage is not Stage.RACING
        if candidate.stage is Stage.RACING:
            return self.state is ModelLegState.SUSPECT
        return self.state not in (ModelLegState.OFF, ModelLegState.UP)

    def _use(
        self, ready: Candidate, between_turns: bool, suspected: SuspectedFault | None, now: float
    ) -> None:
        if self.state is ModelLegState.SUSPECT:
            if suspected and suspected.needs_other_provider:
                self.rival_won(suspected, now)
        elif (
            self.state is not ModelLegState.RESETTING
            or between_turns
            or now >= self._reset.forced_at
        ):
            self._switch(ready, now)

    def _open(self, now: float) -> None:
        if now < (
            self._next_rival_at if self.state is ModelLegState.SUSPECT else self._retries.next_at
        ):
            return
        self._opened += 1
        provider = self._choose_provider(now)
        self._candidate = Candidate(self._opened, provider, now, now + CONNECT_SECONDS)
        self._out.append(OpenSession(self._opened, provider))
        if self.state is ModelLegState.RESETTING:
            self.notices.append(ResetBegan())

    def _usable_providers(self, now: float) -> list[int]:
        return [
            number
            for number, health in self._providers.items()
            if not health.down and now >= self._limited_until.get(number, 0.0)
        ]

    def _choose_provider(self, now: float) -> int:
        """One failure is usually a single bad session. From the second on, the providers take
        turns, so that no caller has to wait until the first is known to be down."""
        choices = self._usable_providers(now) or list(self._providers)
        if self.state is ModelLegState.SUSPECT:
            return choices[self._rivals % len(choices)]
        failures = (
            self._retries.failures if self.state is ModelLegState.OPENING else self._failed_resets
        )
        return choices[max(failures - 1, 0) % len(choices)]

    def _out_of_time(self, now: float) -> bool:
        return self._retries.give_up_at is not None and now >= self._retries.give_up_at

    def _judge_session(self, suspected: SuspectedFault | None, now: float) -> ModelLegState:
        stalls_at = self.liveness.stalls_at
        if stalls_at is not None and now >= stalls_at:
            return ModelLegState.STALLED
        if suspected and suspected.needs_other_provider:
            return ModelLegState.SUSPECT if self._usable_providers(now) else ModelLegState.UP
        if now >= self._reset.due_at:  # its next session will hear whatever this one has missed
            return ModelLegState.RESETTING
        return ModelLegState.SUSPECT if suspected else ModelLegState.UP

    def _prepare(self, candidate: Candidate, event: events.SessionEvent, now: float) -> None:
        configuring = candidate.stage is Stage.CONFIGURING
        match event:
            case events.SessionCreated(expires_at, spare) if candidate.stage is Stage.CONNECTING:
                candidate.stage, candidate.deadline = Stage.CONFIGURING, now + CONFIGURE_SECONDS
                candidate.expires_at, candidate.spare = expires_at, spare
                candidate.connected_at = now
                self._out.append(Configure(candidate.number))
            case events.SessionConfigured(ulaw_both_ways=True) if configuring:
                candidate.stage = Stage.READY
            case _ if configuring and (refusal := events.refusal(event)):
                self._candidate_failed(candidate, refusal, now)
            case _ if fatal := events.fatal_to_session(event):
                self._candidate_failed(candidate, fatal, now)

    def _candidate_failed(self, candidate: Candidate, failure: Failure, now: float) -> None:
        self._close_candidate()
        stale = candidate.spare and failure.remedy is Remedy.RECONNECT
        if stale and self._dead_spares < MOST_DEAD_SPARES:
            # Whatever ended a session often ends the spares too. That says nothing about the next.
            self._dead_spares += 1
        elif self.state is ModelLegState.SUSPECT:
            self._rivals, self._next_rival_at = self._rivals + 1, now + RIVAL_RETRY_SECONDS
        elif self.state is ModelLegState.RESETTING:
            self._failed_resets += 1
            self._reset = self._reset.retried(now)
            self.notices.append(ResetFailed(failure))
        else:
            self.confirm_stall(now)
            if failure.remedy is Remedy.GIVE_UP and self._may_be_transient(
                candidate.provider, failure
            ):
                self._trusted.discard(candidate.provider)
                failure = replace(failure, remedy=Remedy.RECONNECT)
            self.lose(failure, candidate.opened_at, now, candidate.provider)

    def _may_be_transient(self, provider: int, refusal: Failure) -> bool:
        """Whether a refusal is worth a retry. A bare HTTP status may come from any gateway on the
        way, so it is retried until the provider is down. An error event is retried once, and only
        if the call has already been served, since the key and the settings worked then."""
        health = self._providers.get(provider)
        if refusal.cause.startswith(causes.HTTP_PREFIX):
            return health is not None and not health.down
        return provider in self._trusted

    def _switch(self, candidate: Candidate, now: float) -> None:
        self.confirm_stall(now)
        if self._out_of_time(now):
            self._give_up()  # or sessions that each come at once, only to fail, would never end
            return
        if candidate.provider != self._provider:
            self.liveness.forget_pongs()
        self.notices.append(Switched(candidate, planned=self.state is ModelLegState.RESETTING))
        self._close_session()
        self.session, self._candidate, self.state = candidate.number, None, ModelLegState.UP
        self._provider, self._failed_resets, self._dead_spares = candidate.provider, 0, 0
        self._rivals = 0
        self._trusted.add(candidate.provider)
        self._retries.restored(now)
        self._reset = ResetPlan.for_session(self._reset_after_seconds, candidate.expires_at, now)
        self.liveness.note_sign_of_life(now)
        self.liveness.ping_at = now
        self.liveness.advance(candidate.number, now)

    def _give_up(self) -> None:
        self.stop()
        self.notices.append(GaveUp(self.last_failure))

    def _close_session(self) -> None:
        if self.session is not None:
            self._out.append(CloseSession(self.session))
            self.session = None

    def _close_candidate(self) -> None:
        if self._candidate is not None:
            self._out.append(CloseSession(self._candidate.number))
            self._candidate = None
