"""Decides when one session is asked to speak, and which of its responses the caller may hear."""

from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

from bridge.call.commands import CancelResponse, Command, CreateResponse
from bridge.call.events import Failure, Remedy

# The provider answers a finished turn by itself. If it has not begun by now, we ask.
NUDGE_SECONDS = 1.5
RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 10.0
MOST_FAILURES = 3
MOST_WORDLESS = 8  # responses in a row that call a tool and say nothing
# A caller who breaks in sooner than this has not given the model a chance.
FAIR_WAIT_SECONDS = 2.0


class State(Enum):
    IDLE = auto()
    ASKED = auto()
    OVERTAKEN = auto()  # the caller broke in before the response that we asked for began
    ACTIVE = auto()


@dataclass(slots=True)
class Response:
    id: str = ""
    spoke: bool = False
    called_tool: bool = False
    must_speak: bool = False  # it is ending the call, which the caller has to be told


@dataclass(frozen=True, slots=True)
class NoReply:
    failure: Failure
    since: float


class Responses:
    def __init__(
        self, out: list[Command], session: int, reply_seconds: float, may_volunteer: bool
    ) -> None:
        self.state = State.IDLE
        self.caller_speaking = False
        self.current = Response()
        self.waiting_since: float | None = None  # for the first audio of a reply, or for more
        self._out = out
        self._session = session
        self._reply_seconds = reply_seconds
        self._may_volunteer = may_volunteer
        self._silenced: deque[str] = deque(maxlen=32)
        self._ask_at: float | None = None
        self._overdue_at = 0.0
        self._failures: list[Failure] = []
        self._wordless = 0
        # A caller who keeps saying "hello?" ends each wait, but those waits still add up.
        self._unanswered_since: float | None = None
        self._unanswered_seconds = 0.0
        # We have added something, such as a tool's output, that a response has to follow.
        self._has_news = False
        self._ask_after_this = False

    @property
    def owed(self) -> bool:
        return self.waiting_since is not None

    @property
    def deadline(self) -> float | None:
        if not self.owed:
            return None
        if self._ask_at is not None and self.state is State.IDLE:
            return min(self._ask_at, self._overdue_at)
        return self._overdue_at

    def want(self, now: float, after_seconds: float = 0.0) -> None:
        self._ask_at = now + after_seconds
        self._start_waiting(now)

    def follow_up(self, now: float) -> None:
        """A response that is under way has not seen the news. The reply to a caller who is
        speaking will."""
        if not self.caller_speaking:
            self._has_news = True
            self._ask_after_this = self.state is not State.IDLE
            self.want(now)

    def interrupt(self, now: float, cancel: bool) -> None:
        """On speech the provider cancels its response by itself, and we only stop listening."""
        if cancel and self.state is State.ACTIVE:
            self._out.append(CancelResponse(self._session, self.current.id))
        since = self.waiting_since
        if since is not None and now - since >= FAIR_WAIT_SECONDS and not self._failures:
            self._unanswered_since = self._unanswered_since or since
            self._unanswered_seconds += now - since
        self._may_volunteer = True
        self._silence_current()
        self.state = State.OVERTAKEN if self.state in (State.ASKED, State.OVERTAKEN) else State.IDLE
        self._ask_at = self.waiting_since = None
        self._has_news = self._ask_after_this = False

    def speech_started(self, now: float) -> None:
        self.interrupt(now, cancel=False)
        self.caller_speaking = True

    def turn_ended(self, now: float, after_seconds: float = NUDGE_SECONDS) -> None:
        self.caller_speaking = False
        self._may_volunteer = True
        if self.state is not State.ACTIVE:
            self.state = State.IDLE
            self.want(now, after_seconds)

    def ignore(self, response_id: str) -> None:
        self._silenced.append(response_id)

    def accept(self, response_id: str, now: float) -> bool:
        """Whether the caller is to hear this response. The first sight of an id starts it."""
        if response_id in self._silenced:
            return False
        if response_id == self.current.id:
            return True
        if self.state is State.OVERTAKEN or (self.state is State.IDLE and not self._may_volunteer):
            self.state = State.IDLE
            self.ignore(response_id)
            self._out.append(CancelResponse(self._session, response_id))
            return False
        self._silence_current()
        self.state, self.current = State.ACTIVE, Response(response_id)
        self.caller_speaking = False
        self._ask_at = None
        self._start_waiting(now)
        return True

    def audio_arrived(self, now: float) -> None:
        self.current.spoke = True
        self._unanswered_since, self._unanswered_seconds = None, 0.0
        if self.state is State.ACTIVE:
            self.waiting_since, self._overdue_at = now, now + self._reply_seconds

    def done(self, response_id: str, failure: Failure | None, now: float) -> bool:
        """Returns whether this ends a response that the caller was hearing."""
        if not self.accept(response_id, now) or self.state is not State.ACTIVE:
            return False
        response, self.state = self.current, State.IDLE
        self._wordless = 0 if response.spoke else self._wordless + 1
        acted = response.spoke or (response.called_tool and self._wordless <= MOST_WORDLESS)
        if failure is None and not acted:
            failure = Failure("no_audio")
        if failure is not None:
            self._failures.append(failure)
            wait_seconds = max(RETRY_SECONDS * len(self._failures), failure.retry_after_seconds)
            self.want(now, wait_seconds)
            self._overdue_at = now + wait_seconds + self._reply_seconds
            return True
        self._failures.clear()
        self._unanswered_since, self._unanswered_seconds = None, 0.0
        self._ask_at = self.waiting_since = None
        self._has_news = self._ask_after_this
        if self._ask_after_this or (response.must_speak and not response.spoke):
            self.want(now)
        return True

    def request_dropped(self, now: float) -> None:
        """The provider had begun a response of its own, which we may have taken for ours."""
        self._ask_after_this |= self._has_news
        if self.state is State.ASKED:
            self.state = State.IDLE
            self.want(now, RETRY_SECONDS)

    def advance(self, now: float) -> NoReply | None:
        since = self.waiting_since
        if since is None:
            return None
        if self._failures and self._is_hopeless(self._failures[-1]):
            return NoReply(self._failures[-1], since)
        if now >= self._overdue_at:
            return NoReply(Failure("no_reply"), self._unanswered_since or since)
        if self._ask_at is not None and now >= self._ask_at and self.state is State.IDLE:
            self.state, self._ask_at, self._ask_after_this = State.ASKED, None, False
            self._out.append(CreateResponse(self._session))
        return None

    def _is_hopeless(self, failure: Failure) -> bool:
        return (
            len(self._failures) >= MOST_FAILURES
            or failure.remedy is Remedy.GIVE_UP
            or failure.retry_after_seconds > LONGEST_RETRY_SECONDS
        )

    def _start_waiting(self, now: float) -> None:
        if self.waiting_since is None:
            left_seconds = max(self._reply_seconds - self._unanswered_seconds, FAIR_WAIT_SECONDS)
            self.waiting_since, self._overdue_at = now, now + left_seconds

    def _silence_current(self) -> None:
        if self.current.id:
            self.ignore(self.current.id)
            self.current = Response()
