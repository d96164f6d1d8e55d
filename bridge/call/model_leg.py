"""Keeps a configured session available to the call: opens, watches and replaces sessions."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from random import Random

from bridge.call import events
from bridge.call.commands import CloseSession, Command, Configure, OpenSession
from bridge.call.events import Failure, Remedy
from bridge.call.health import Health
from bridge.call.liveness import Liveness
from bridge.call.profile import Profile
from bridge.call.reset import ResetPlan
from bridge.call.retries import Retries

CONNECT_SECONDS = 5.0
CONFIGURE_SECONDS = 3.0
MOST_DEAD_SPARES = 2


class State(Enum):
    OFF = auto()
    OPENING = auto()  # no session is in use
    UP = auto()
    STALLED = auto()  # the session in use has gone quiet, and its replacement is being prepared
    RESETTING = auto()


class Stage(Enum):
    CONNECTING = auto()
    CONFIGURING = auto()
    READY = auto()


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
        self, out: list[Command], profile: Profile, providers: Sequence[Health], random: Random
    ) -> None:
        self.state = State.OFF
        self.session: int | None = None
        self.started_at = 0.0
        self.notices: deque[Notice] = deque()
        self.liveness = Liveness(out, profile.frozen_after_seconds)
        self._out = out
        self._reset_after_seconds = profile.reset_after_seconds
        self._retries = Retries(profile.retry_for_seconds, random)
        self._providers = dict(enumerate(providers))  # less those that have refused this call
        self._provider = 0  # of the session in use
        self._failed_resets = 0
        self._dead_spares = 0
        self._reset = ResetPlan(0.0, 0.0, 0.0)
        self._candidate: Candidate | None = None
        self._opened = 0
        self.last_failure = Failure("connect_timeout")

    @property
    def deadlines(self) -> list[float | None]:
        if self.state is State.OFF:
            return []
        times: list[float | None] = [self._candidate.deadline if self._candidate else None]
        if self.state is State.OPENING:
            return [*times, self._retries.next_at, self._retries.give_up_at]
        liveness, reset = self.liveness, self._reset
        return [*times, liveness.ping_at, liveness.stalls_at, reset.due_at, reset.forced_at]

    @property
    def reset_due_at(self) -> float | None:
        """However often it has been put off since."""
        return None if self.session is None else self._reset.first_due_at

    def start(self, now: float) -> None:
        self.state, self.started_at = State.OPENING, now
        if not self._opened and all(health.down for health in self._providers.values()):
            failure = self._providers[0].failure
            self.last_failure = Failure("provider_down", failure.cause if failure else "")
            self.notices.append(Lost(self.last_failure, now))
            self._give_up()

    def stop(self) -> None:
        self._close_candidate()
        self._close_session()
        self.state = State.OFF

    def receive(self, session: int, event: events.SessionEvent, now: float) -> bool:
        """Returns whether the event is from the session in use, and that session goes on."""
        if self._candidate and session == self._candidate.number:
            self._prepare(self._candidate, event, now)
        if session != self.session:
            return False
        if not isinstance(event, events.SessionEnded) or event.clean:
            self.liveness.sign(now)
        if isinstance(event, events.Pong):
            self.liveness.pong(event.ping_sent_at, now)
        elif failure := events.fatal_to_session(event):
            self.lose(failure, self.liveness.last_sign_at, now)
        return session == self.session

    def lose(self, failure: Failure, since: float, now: float, provider: int | None = None) -> None:
        self._close_session()
        self.state = State.OPENING
        self.notices.append(Lost(failure, since))
        self.last_failure = failure
        self._retries.failed(since, now)
        if failure.remedy is Remedy.GIVE_UP:
            self._providers.pop(self._provider if provider is None else provider, None)
            self._retries.next_at = now
            if not self._providers:
                self._give_up()

    def reset_now(self, now: float) -> None:
        self._reset = self._reset.brought_forward(now)

    def confirm_stall(self, now: float) -> None:
        """Stops waiting for a quiet session to answer, which makes the stall an outage."""
        if self.state is State.STALLED:
            self.lose(Failure("frozen"), self.liveness.last_sign_at, now)

    def advance(self, now: float, between_turns: bool) -> None:
        candidate = self._candidate
        if candidate and candidate.stage is not Stage.READY and now >= candidate.deadline:
            step = "connect" if candidate.stage is Stage.CONNECTING else "configuration"
            self._candidate_failed(candidate, Failure(f"{step}_timeout"), now)
        if self.session is not None:
            self.liveness.advance(self.session, now)
            self.state = self._judge_session(now)

        if self.state in (State.OFF, State.UP):
            self._close_candidate()
        elif self._candidate and self._candidate.stage is Stage.READY:
            if self.state is not State.RESETTING or between_turns or now >= self._reset.forced_at:
                self._switch(self._candidate, now)
        elif self._out_of_time(now):
            self._give_up()
        elif self._candidate is None and now >= self._retries.next_at:
            self._opened += 1
            provider = self._choose_provider()
            self._candidate = Candidate(self._opened, provider, now, now + CONNECT_SECONDS)
            self._out.append(OpenSession(self._opened, provider))
            if self.state is State.RESETTING:
                self.notices.append(ResetBegan())

    def _choose_provider(self) -> int:
        """One failure is usually a single bad session. From the second on, the providers take
        turns, so that no caller has to wait until the first is known to be down."""
        up = [number for number, health in self._providers.items() if not health.down]
        choices = up or list(self._providers)
        failures = self._retries.failures if self.state is State.OPENING else self._failed_resets
        return choices[max(failures - 1, 0) % len(choices)]

    def _out_of_time(self, now: float) -> bool:
        return self._retries.give_up_at is not None and now >= self._retries.give_up_at

    def _judge_session(self, now: float) -> State:
        stalls_at = self.liveness.stalls_at
        if stalls_at is not None and now >= stalls_at:
            return State.STALLED
        return State.RESETTING if now >= self._reset.due_at else State.UP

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
        elif self.state is State.RESETTING:
            self._failed_resets += 1
            self._reset = self._reset.retried(now)
            self.notices.append(ResetFailed(failure))
        else:
            self.confirm_stall(now)
            self.lose(failure, candidate.opened_at, now, candidate.provider)

    def _switch(self, candidate: Candidate, now: float) -> None:
        self.confirm_stall(now)
        if self._out_of_time(now):
            self._give_up()  # or sessions that each come at once, only to fail, would never end
            return
        if candidate.provider != self._provider:
            self.liveness.forget_pongs()
        self.notices.append(Switched(candidate, planned=self.state is State.RESETTING))
        self._close_session()
        self.session, self._candidate, self.state = candidate.number, None, State.UP
        self._provider, self._failed_resets, self._dead_spares = candidate.provider, 0, 0
        self._retries.restored(now)
        self._reset = ResetPlan.for_session(self._reset_after_seconds, candidate.expires_at, now)
        self.liveness.sign(now)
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
