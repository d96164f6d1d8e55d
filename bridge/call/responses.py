"""Decides when one session is asked to speak, and which of its responses the caller may hear."""

from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

from bridge.call.commands import CancelResponse, Command, CreateResponse
from bridge.call.events import Failure, Remedy

# The provider answers a finished turn by itself. If it has not begun by now, we ask.
NUDGE_SECONDS = 1.5
REPLY_SECONDS = 8.0
RETRY_SECONDS = 0.5
MOST_FAILURES = 3


class State(Enum):
    IDLE = auto()
    ASKED = auto()
    OVERTAKEN = auto()  # the caller began to speak before the response that we asked for did
    ACTIVE = auto()


@dataclass(frozen=True, slots=True)
class NoReply:
    failure: Failure
    since: float


class Responses:
    def __init__(self, out: list[Command], session: int, may_volunteer: bool) -> None:
        self.state = State.IDLE
        self.caller_speaking = False
        self._out = out
        self._session = session
        self._may_volunteer = may_volunteer
        self._current = ""
        self._silenced: deque[str] = deque(maxlen=16)
        self._ask_at: float | None = None
        self._waiting_since: float | None = None  # for the first audio of a reply, or for more
        self._failures: list[Failure] = []

    @property
    def owed(self) -> bool:
        return self._waiting_since is not None

    @property
    def deadline(self) -> float | None:
        if self._waiting_since is None:
            return None
        if self._ask_at is not None and self.state is State.IDLE:
            return self._ask_at
        return self._waiting_since + REPLY_SECONDS

    def want(self, now: float, after_seconds: float = 0.0) -> None:
        self._ask_at = now + after_seconds
        if self._waiting_since is None:
            self._waiting_since = now

    def speech_started(self) -> None:
        """The provider cancels its response by itself. We only stop listening to it."""
        self.caller_speaking = self._may_volunteer = True
        self._silence_current()
        self.state = State.OVERTAKEN if self.state is State.ASKED else State.IDLE
        self._ask_at = self._waiting_since = None

    def speech_stopped(self, now: float) -> None:
        self.caller_speaking = False
        self._may_volunteer = True
        if self.state is not State.ACTIVE:
            self.state = State.IDLE
            self.want(now, NUDGE_SECONDS)

    def accept(self, response_id: str, now: float) -> bool:
        """Whether the caller is to hear this response. The first sight of an id starts it."""
        if response_id in self._silenced:
            return False
        if response_id == self._current:
            return True
        if self.state is State.OVERTAKEN or (self.state is State.IDLE and not self._may_volunteer):
            self.state = State.IDLE
            self._silenced.append(response_id)
            self._out.append(CancelResponse(self._session, response_id))
            return False
        self._silence_current()
        self.state, self._current = State.ACTIVE, response_id
        self.caller_speaking = False
        self._ask_at = None
        if self._waiting_since is None:
            self._waiting_since = now
        return True

    def audio_arrived(self, now: float) -> None:
        self._failures.clear()
        if self.state is State.ACTIVE:
            self._waiting_since = now

    def done(self, response_id: str, failure: Failure | None, now: float) -> bool:
        """Returns whether this ends a response that the caller was hearing."""
        if response_id in self._silenced or self.state is State.OVERTAKEN:
            return False
        self.state = State.IDLE
        if failure is None:
            self._waiting_since = None
        else:
            self._failures.append(failure)
            self.want(now, RETRY_SECONDS * len(self._failures))
        return True

    def request_dropped(self, now: float) -> None:
        if self.state is State.ASKED:
            self.state = State.IDLE
            self.want(now, RETRY_SECONDS)

    def advance(self, now: float) -> NoReply | None:
        since = self._waiting_since
        if since is None:
            return None
        if self._failures and (
            len(self._failures) >= MOST_FAILURES or self._failures[-1].remedy is Remedy.GIVE_UP
        ):
            return NoReply(self._failures[-1], since)
        if now >= since + REPLY_SECONDS:
            return NoReply(Failure("no_reply"), since)
        if self._ask_at is not None and now >= self._ask_at and self.state is State.IDLE:
            self.state, self._ask_at = State.ASKED, None
            self._out.append(CreateResponse(self._session))
        return None

    def _silence_current(self) -> None:
        if self._current:
            self._silenced.append(self._current)
            self._current = ""
