"""Decides when one session is asked to speak, and which of its responses the caller may hear."""

from collections import deque
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from bridge import causes
from bridge.call.commands import CancelResponse, Command, CreateResponse
from bridge.call.events import Failure, Remedy, ResponseDone
from bridge.call.model.rate_limit import RateLimit

# The provider answers a finished turn by itself. If it has not begun by now, we ask.
AUTO_RESPONSE_SECONDS = 1.5
RETRY_SECONDS = 0.5
MOST_FAILURES = 3
MOST_WORDLESS = 8  # responses in a row that call a tool and say nothing
# How often we ask again after a response that held only a preamble, or nothing at all.
ASKS_AFTER_PREAMBLE, ASKS_AFTER_NOTHING = 2, 1
# A caller who breaks in sooner than this has not given the model a chance.
FAIR_WAIT_SECONDS = 2.0


class ResponseState(Enum):
    IDLE = auto()
    ASKED = auto()
    INTERRUPTED = auto()  # the caller broke in before the response that we asked for began
    ACTIVE = auto()


class Verdict(Enum):
    """What a whole response came to."""

    ANSWERED = auto()
    UNFINISHED = auto()  # another is to follow, after a tool's result or a failure
    FILTERED = auto()  # a content filter stopped it, and it is asked for again
    WAITED = auto()  # the model chose silence, by calling `wait_for_user`
    EMPTY = auto()  # it gave no answer, even when asked again
    DISOBEYED = auto()  # nor when it had been told to speak


@dataclass(slots=True)
class Response:
    id: str = ""
    spoken: set[str] = field(default_factory=set)  # the ids of its items that had audio
    preambles: set[str] = field(default_factory=set)
    called_tool: bool = False  # one whose result it has to pass on
    sent_request: bool = False  # and that result is news, not an error or a repeat
    waits: bool = False
    ends_call: bool = False

    @property
    def answered(self) -> bool:
        return bool(self.spoken - self.preambles)


@dataclass(frozen=True, slots=True)
class NoReply:
    failure: Failure
    since: float


class Responses:
    def __init__(
        self,
        out: list[Command],
        session: int,
        reply_seconds: float,
        may_speak_unasked: bool,
        rate_limit: RateLimit,
    ) -> None:
        self.state = ResponseState.IDLE
        self.caller_speaking = False
        self.caller_speaking_since = 0.0
        self.current = Response()
        self.waiting_since: float | None = None  # for the first audio of a reply, or for more
        self.has_spoken = False  # the model has spoken, and is not done with this turn
        self._out = out
        self._rate_limit = rate_limit
        self._fault: NoReply | None = None
        self._asked_again = 0
        self._words_only = False
        self._request_is_redundant = False  # a response of the provider's own came first
        self._session = session
        self._reply_seconds = reply_seconds
        self._may_speak_unasked = may_speak_unasked
        self._ignored: deque[str] = deque(maxlen=32)
        self._ask_at: float | None = None
        self._overdue_at = 0.0
        self._failures: list[Failure] = []
        self._wordless = 0
        # A caller who keeps saying "hello?" ends each wait, but those waits still add up.
        self._unanswered_since: float | None = None
        self._unanswered_seconds = 0.0
        # We have added something, such as a tool's output, that a response has to follow.
        self._has_new_input = False
        self._ask_after_this = False

    @property
    def owed(self) -> bool:
        return self.waiting_since is not None

    @property
    def under_way(self) -> bool:
        return self.state in (ResponseState.ASKED, ResponseState.ACTIVE)

    @property
    def deadline(self) -> float | None:
        if not self.owed:
            return None
        if self._ask_at is not None and self.state is ResponseState.IDLE:
            return min(self._ask_at, self._overdue_at)
        return self._overdue_at

    def want(self, now: float, after_seconds: float = 0.0) -> None:
        self._ask_at = now + after_seconds
        self._start_waiting(now)

    def follow_up(self, now: float, words_only: bool = False) -> None:
        """A response that is under way has not seen the news. The reply to a caller who is
        speaking will."""
        if not self.caller_speaking:
            self._has_new_input = True
            self._words_only |= words_only
            self._ask_after_this = self.state is not ResponseState.IDLE
            self.want(now)

    def interrupt(self, now: float, cancel: bool) -> None:
        """On speech the provider cancels its response by itself, and we only stop listening."""
        if cancel and self.state is ResponseState.ACTIVE:
            self._out.append(CancelResponse(self._session, self.current.id))
        since = self.waiting_since
        refused = self._failures or self._rate_limit.failure
        if since is not None and now - since >= FAIR_WAIT_SECONDS and not refused:
            self._unanswered_since = self._unanswered_since or since
            self._unanswered_seconds += now - since
        if self.state is ResponseState.ACTIVE and self.current.answered:
            self._failures.clear()  # the retry worked, as far as the caller let it
        self._may_speak_unasked = True
        self._ignore_current()
        self.state = (
            ResponseState.INTERRUPTED
            if self.state in (ResponseState.ASKED, ResponseState.INTERRUPTED)
            else ResponseState.IDLE
        )
        self._ask_at = self.waiting_since = None
        self._has_new_input = self._ask_after_this = self._request_is_redundant = False
        self._end_turn()

    def speech_started(self, now: float) -> None:
        self.interrupt(now, cancel=False)
        self.caller_speaking, self.caller_speaking_since = True, now

    def turn_ended(self, now: float, after_seconds: float = AUTO_RESPONSE_SECONDS) -> None:
        if self.caller_speaking:
            self._rate_limit.exclude(now - self.caller_speaking_since)
        self.caller_speaking = False
        self._may_speak_unasked = True
        if self.state is not ResponseState.ACTIVE:
            self.state = ResponseState.IDLE
            self.want(now, after_seconds)

    def ignore(self, response_id: str) -> None:
        self._ignored.append(response_id)

    def started(self, response_id: str, requested: bool, now: float) -> None:
        """Behind a stalled network we may ask for a reply that is already on its way. The provider
        then gives two, and the second is not wanted."""
        if requested and self._request_is_redundant:
            self._request_is_redundant = False
            self._cancel(response_id)
        elif not (requested or self._has_new_input) and self.state is ResponseState.ASKED:
            self._request_is_redundant = True
        self.accept(response_id, now)

    def accept(self, response_id: str, now: float) -> bool:
        """Whether the caller is to hear this response. The first sight of an id starts it."""
        if response_id in self._ignored:
            return False
        if response_id == self.current.id:
            return True
        if self.state is ResponseState.INTERRUPTED or (
            self.state is ResponseState.IDLE and not self._may_speak_unasked
        ):
            self.state = ResponseState.IDLE
            self._cancel(response_id)
            return False
        self._ignore_current()
        self.state, self.current = ResponseState.ACTIVE, Response(response_id)
        self.caller_speaking = False
        self._ask_at = None
        self._start_waiting(now)
        return True

    def audio_arrived(self, item_id: str, now: float) -> None:
        self.current.spoken.add(item_id)
        self.has_spoken = True
        self._rate_limit.lifted()
        self._unanswered_since, self._unanswered_seconds = None, 0.0
        if self.state is ResponseState.ACTIVE:
            self.waiting_since, self._overdue_at = now, now + self._reply_seconds

    def done(self, done: ResponseDone, tools_running: bool, now: float) -> Verdict | None:
        """Judges a response as a whole. Returns None for one that the caller was not hearing."""
        if not self.accept(done.response_id, now) or self.state is not ResponseState.ACTIVE:
            return None
        response, self.state = self.current, ResponseState.IDLE
        awaits_tools = tools_running and response.called_tool
        failure = None if awaits_tools else done.failure
        if failure := failure or self._lack_of_audio(response, done.has_words):
            self._retry(failure, now)
            return (
                Verdict.FILTERED if failure.cause == causes.CONTENT_FILTER else Verdict.UNFINISHED
            )
        self._failures.clear()
        self._rate_limit.lifted()
        self._unanswered_since, self._unanswered_seconds = None, 0.0
        self._ask_at = self.waiting_since = None
        # The last of its tools to answer brings the next response, which sees all the news.
        self._has_new_input = self._ask_after_this = self._ask_after_this and not awaits_tools
        if self._has_new_input:
            self.want(now)
        if self._has_new_input or awaits_tools:
            self._asked_again = 0
            return Verdict.UNFINISHED
        return self._judge(response, tools_running, now)

    def fail(self, failure: Failure, now: float) -> None:
        """Gives the session up, with a reply still owed."""
        self._start_waiting(now)
        self._fault = NoReply(failure, now)

    def request_limited(self, failure: Failure, now: float) -> None:
        """A rate limit may also come as an error, in place of the response that is awaited."""
        self._request_is_redundant = False
        if self.owed and self.state is not ResponseState.ACTIVE:
            self.state = ResponseState.IDLE
            self._retry(failure, now)

    def request_dropped(self, now: float) -> None:
        """The provider had begun a response of its own, which we may have taken for ours."""
        self._request_is_redundant = False
        self._ask_after_this |= self._has_new_input
        if self.state is ResponseState.ASKED:
            self.state = ResponseState.IDLE
            self.want(now, RETRY_SECONDS)

    def advance(self, now: float) -> NoReply | None:
        since = self.waiting_since
        if self._fault or since is None:
            return self._fault
        if now >= self._overdue_at:
            return NoReply(Failure(causes.NO_REPLY), self._unanswered_since or since)
        if self._ask_at is not None and now >= self._ask_at and self.state is ResponseState.IDLE:
            self.state, self._ask_at, self._ask_after_this = ResponseState.ASKED, None, False
            self._out.append(CreateResponse(self._session, self._words_only))
        return None

    def _lack_of_audio(self, response: Response, has_words: bool) -> Failure | None:
        """A caller hears nothing of an answer in text, or of a model that only ever calls tools."""
        self._wordless = self._wordless + 1 if response.called_tool and not response.spoken else 0
        acted = response.spoken or response.called_tool or response.waits or response.ends_call
        lacking = self._wordless > MOST_WORDLESS or (has_words and not acted)
        self._words_only |= self._wordless > MOST_WORDLESS
        return Failure(causes.NO_AUDIO) if lacking else None

    def _judge(self, response: Response, tools_running: bool, now: float) -> Verdict:
        chose_silence = response.waits and not response.ends_call
        if not (response.answered or chose_silence):
            if tools_running:
                return Verdict.UNFINISHED
            if self._asked_again < (ASKS_AFTER_PREAMBLE if response.spoken else ASKS_AFTER_NOTHING):
                self._asked_again += 1
                self._words_only |= response.ends_call
                self.want(now)
                return Verdict.UNFINISHED
        was_told_to_speak = self._words_only
        self._end_turn()
        if response.answered or (response.spoken and (chose_silence or was_told_to_speak)):
            return Verdict.ANSWERED
        if was_told_to_speak:
            return Verdict.DISOBEYED
        return Verdict.WAITED if chose_silence else Verdict.EMPTY

    def _end_turn(self) -> None:
        self._asked_again, self._words_only, self.has_spoken = 0, False, False

    def _retry(self, failure: Failure, now: float) -> None:
        if failure.remedy is Remedy.WAIT:
            wait_seconds = self._rate_limit.hit(failure, now)
        else:
            self._failures.append(failure)
            wait_seconds = RETRY_SECONDS * len(self._failures)
        self.want(now, wait_seconds)
        self._overdue_at = now + wait_seconds + self._reply_seconds
        if len(self._failures) >= MOST_FAILURES or failure.remedy is Remedy.GIVE_UP:
            if (
                failure.cause == causes.CONTENT_FILTER
            ):  # the provider's next session has the same filter
                failure = replace(failure, remedy=Remedy.GIVE_UP)
            self._fault = NoReply(failure, self.waiting_since or now)

    def _start_waiting(self, now: float) -> None:
        if self.waiting_since is None:
            left_seconds = max(self._reply_seconds - self._unanswered_seconds, FAIR_WAIT_SECONDS)
            self.waiting_since, self._overdue_at = now, now + left_seconds

    def _cancel(self, response_id: str) -> None:
        self.ignore(response_id)
        self._out.append(CancelResponse(self._session, response_id))

    def _ignore_current(self) -> None:
        if self.current.id:
            self.ignore(self.current.id)
            self.current = Response()
