"""Decides when one session is asked to speak, and which of its responses the caller may hear.

This is the only module that sends `response.create`.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from bridge import causes
from bridge.call.commands import CancelResponse, Command, CreateResponse
from bridge.call.events import Failure, Remedy, ResponseDone
from bridge.call.model.detectors.reply_timer import NoReply, Patience, ReplyTimer
from bridge.call.model.rate_limit import RateLimit

# The provider responds to a finished turn by itself. If it has not begun in this time, we ask.
AUTO_RESPONSE_SECONDS = 1.5
RETRY_SECONDS = 0.5
MOST_FAILURES = 3  # failed responses in a row
MOST_WORDLESS = 8  # responses in a row that call a tool and say nothing
# How often we ask again after a response that held only a preamble, or nothing at all.
ASKS_AFTER_PREAMBLE, ASKS_AFTER_NOTHING = 2, 1


class ResponseState(Enum):
    IDLE = auto()
    ASKED = auto()  # we have asked for a response, which has not begun
    INTERRUPTED = auto()  # the caller interrupted before the response that we asked for began
    ACTIVE = auto()


class ResponseResult(Enum):
    """The result of a whole response."""

    ANSWERED = auto()
    UNFINISHED = auto()  # another response is to follow, after a tool's result or a failure
    FILTERED = auto()  # a content filter stopped the response, and we are asking again
    WAITED = auto()  # the model chose silence, by calling `wait_for_user`
    EMPTY = auto()  # the model gave no answer, even when asked again
    DISOBEYED = auto()  # the model gave no answer, although it had been told to speak


@dataclass(slots=True)
class _Response:
    """What one response has contained so far."""

    id: str = ""
    spoken: set[str] = field(default_factory=set)  # the ids of its items that had audio
    preambles: set[str] = field(default_factory=set)  # the ids of its items that are preambles
    called_tool: bool = False  # it called a tool whose result the model has to pass on
    sent_request: bool = False  # that tool is really running, and was not refused or deduplicated
    waits: bool = False  # it called `wait_for_user`
    ends_call: bool = False  # it called `end_call` or `transfer_call`

    @property
    def answered(self) -> bool:
        return bool(self.spoken - self.preambles)


@dataclass(slots=True)
class _Reply:
    """The model's reply to one turn, which may take several responses. It is replaced as a whole
    when the reply is complete or the caller interrupts."""

    has_spoken: bool = False
    words_only: bool = False  # the model has been told to speak, and may call no tool
    instruction: str = ""  # what it has been told to say, if anything
    asked_again: int = 0  # after responses that held no answer


class Responses:
    """Tracks the responses of one session. A new session gets a new instance."""

    def __init__(
        self,
        out: list[Command],
        session: int,
        patience: Patience,
        may_speak_unasked: bool,
        rate_limit: RateLimit,
    ) -> None:
        self.caller_speaking = False
        self.caller_speaking_since = 0.0
        self._out = out
        self._session = session
        self._rate_limit = rate_limit
        self._patience = patience
        self._timer = ReplyTimer(patience)

        # Which responses the caller hears
        self._state = ResponseState.IDLE
        self._current = _Response()
        self._reply = _Reply()
        self._ignored: deque[str] = deque(maxlen=32)
        self._may_speak_unasked = may_speak_unasked

        # When to ask for a response
        self._ask_at: float | None = None
        self._has_new_input = False  # we added something that needs a response, such as a result
        self._ask_after_this = False  # the response under way began too early to see that input
        self._request_is_redundant = False  # the provider's own response came before ours

        # When to give up on the session
        self._failures: list[Failure] = []
        self._wordless = 0
        self._empty_at: float | None = None  # set from an empty reply until anything else happens
        self._fault: NoReply | None = None

    @property
    def owed(self) -> bool:
        """Whether the caller is waiting for a response, or for the rest of one."""
        return self._timer.since is not None

    @property
    def waiting_since(self) -> float | None:
        """When the caller began to wait for a reply's first audio, or for its next."""
        return self._timer.since

    @property
    def doubted_at(self) -> float | None:
        """From when another session might reply better than this one, or None if none could."""
        if self._timer.since is None:
            return self._empty_at
        filtered = self._failures and self._failures[-1].cause == causes.CONTENT_FILTER
        return None if filtered or self._rate_limit.failure else self._timer.late_at

    @property
    def progress_at(self) -> float:
        """When the wait for the reply began, or the reply last moved on."""
        return self._timer.progress_at

    @property
    def last_failure(self) -> Failure | None:
        """Why the last response failed, while it is being asked for again."""
        return self._failures[-1] if self._failures else None

    @property
    def instruction(self) -> str:
        """What the model has been told to say in this reply, if anything."""
        return self._reply.instruction

    @property
    def unfinished_id(self) -> str:
        """The id of the response that is being generated, or an empty string."""
        return self._current.id if self._state is ResponseState.ACTIVE else ""

    @property
    def is_thinking(self) -> bool:
        """Whether a response has begun, but has said no more than a preamble."""
        return self._state is ResponseState.ACTIVE and not self._current.answered

    @property
    def under_way(self) -> bool:
        return self._state in (ResponseState.ASKED, ResponseState.ACTIVE)

    @property
    def has_spoken(self) -> bool:
        """Whether the model has said something in a reply that is not complete yet."""
        return self._reply.has_spoken

    @property
    def sent_request(self) -> bool:
        """Whether the current response has started a tool run."""
        return self._current.sent_request

    @property
    def deadline(self) -> float | None:
        timer = self._timer
        if timer.since is None:
            return None
        if self._ask_at is not None and self._state is ResponseState.IDLE:
            return min(self._ask_at, timer.overdue_at)
        return timer.overdue_at

    # What we and the caller do

    def request(self, now: float, after_seconds: float = 0.0) -> None:
        """Schedules a request for a response. It is dropped if a response begins first."""
        self._ask_at, self._empty_at = now + after_seconds, None
        self._timer.start(now)

    def request_first(self, replays_speech: bool, now: float) -> None:
        """Asks a new session for the reply that is owed. The provider responds to replayed speech
        by itself, so asking at once would then get two responses."""
        self.request(now, AUTO_RESPONSE_SECONDS if replays_speech else 0.0)
        self.advance(now)

    def follow_up(self, now: float, instruction: str = "") -> None:
        """Requests a response to something that we have just added to the conversation. If that is
        an `instruction` to say something, the model may not call a tool instead.

        A response that is under way has not seen the addition, so another is requested after it. If
        the caller is speaking, nothing is requested, because the reply to that turn will see it.
        """
        if not self.caller_speaking:
            self._has_new_input = True
            if instruction:
                self._reply.words_only, self._reply.instruction = True, instruction
            self._ask_after_this = self._state is not ResponseState.IDLE
            self.request(now)
            if now > self._timer.progress_at:  # a wait was running, and any rival lacks this input
                self._timer.expect_progress_from(now)

    def interrupt(self, now: float, cancel: bool) -> None:
        """Ignores the rest of the current response, and drops any request for another.

        `cancel` also tells the provider to stop. It does that by itself when it hears speech.
        """
        active = self._state is ResponseState.ACTIVE
        if cancel and active:
            self._out.append(CancelResponse(self._session, self._current.id))
        self._timer.interrupt(active, now)
        if active and self._current.answered:
            self._failures.clear()  # the retry was working until the caller interrupted it
            self._patience.note_complete_reply()
        self._may_speak_unasked = True
        self._ignore_current()
        asked = self._state in (ResponseState.ASKED, ResponseState.INTERRUPTED)
        self._state = ResponseState.INTERRUPTED if asked else ResponseState.IDLE
        self._ask_at = self._empty_at = None
        self._has_new_input = self._ask_after_this = self._request_is_redundant = False
        self._reply = _Reply()

    def speech_started(self, now: float) -> None:
        self.interrupt(now, cancel=False)
        self.caller_speaking, self.caller_speaking_since = True, now

    def turn_ended(self, now: float) -> None:
        """Starts the wait for a reply, and requests one in case the provider begins none."""
        if self.caller_speaking:
            self._rate_limit.exclude(now - self.caller_speaking_since)
        self.caller_speaking = False
        self._may_speak_unasked = True
        if self._state is not ResponseState.ACTIVE:
            self._state = ResponseState.IDLE
            self.request(now, AUTO_RESPONSE_SECONDS)

    def ignore(self, response_id: str) -> None:
        """Makes sure that the caller never hears this response."""
        self._ignored.append(response_id)

    def fail(self, failure: Failure, now: float) -> None:
        """Gives up on the session. The reply stays owed, so the next session is asked for it."""
        self._timer.start(now)
        self._fault = NoReply(failure, now)

    def advance(self, now: float) -> NoReply | None:
        """Sends the request for a response if it is due. Returns a fault if the session has one."""
        if self._fault or self._timer.since is None:
            return self._fault
        if timeout := self._timer.timeout(now):
            return timeout
        if self._ask_at is not None and now >= self._ask_at and self._state is ResponseState.IDLE:
            self._state, self._ask_at, self._ask_after_this = ResponseState.ASKED, None, False
            self._out.append(CreateResponse(self._session, self._reply.words_only))
        return None

    # What the session does

    def started(self, response_id: str, requested: bool, now: float) -> None:
        """Notes the start of a response, and cancels it if it duplicates the provider's own.

        If the network stalls, we may ask for a reply that is already on its way. The provider then
        gives two responses, and the second is not wanted.
        """
        if requested and self._request_is_redundant:
            self._request_is_redundant = False
            self._cancel(response_id)
        elif not (requested or self._has_new_input) and self._state is ResponseState.ASKED:
            self._request_is_redundant = True
        self.accept(response_id, now)

    def accept(self, response_id: str, now: float) -> bool:
        """Returns whether the caller is to hear this response. If its id is new, the response
        either becomes the current one or is cancelled."""
        if response_id in self._ignored:
            return False
        if response_id == self._current.id:
            return True
        unasked = self._state is ResponseState.IDLE and not self._may_speak_unasked
        if unasked or self._state is ResponseState.INTERRUPTED:
            self._state = ResponseState.IDLE
            self._cancel(response_id)
            return False
        self._ignore_current()
        self._state, self._current = ResponseState.ACTIVE, _Response(response_id)
        self.caller_speaking = False
        self._ask_at = self._empty_at = None
        self._timer.start(now)
        return True

    def audio_arrived(self, item_id: str, now: float) -> bool:
        """Notes audio of the current response. Returns whether the response has now said more than
        a preamble."""
        self._current.spoken.add(item_id)
        self._reply.has_spoken = True
        self._rate_limit.lifted()
        self._timer.audio_arrived(self._state is ResponseState.ACTIVE, now)
        return self._current.answered

    def note_preamble(self, item_id: str) -> None:
        self._current.preambles.add(item_id)

    def note_progress(self, now: float) -> None:
        self._timer.note_progress(now)

    def note_tool_call(self, is_running: bool) -> None:
        self._current.called_tool = True
        self._current.sent_request |= is_running

    def note_wait_for_user(self) -> None:
        self._current.waits = True

    def note_call_ending(self) -> None:
        self._current.ends_call = True

    def done(self, done: ResponseDone, tools_running: bool, now: float) -> ResponseResult | None:
        """Judges a finished response, and requests another if the reply is incomplete. Returns None
        for a response that the caller was not hearing."""
        if not self.accept(done.response_id, now) or self._state is not ResponseState.ACTIVE:
            return None
        response, self._state = self._current, ResponseState.IDLE
        awaits_tools = tools_running and response.called_tool
        failure = None if awaits_tools else done.failure
        if failure := failure or self._check_for_audio(response, done.has_words):
            self._retry(failure, now)
            filtered = failure.cause == causes.CONTENT_FILTER
            return ResponseResult.FILTERED if filtered else ResponseResult.UNFINISHED
        self._failures.clear()
        self._rate_limit.lifted()
        self._timer.finish()
        self._ask_at = None
        # If tools are running, the last result brings the next response, which sees all new input.
        self._has_new_input = self._ask_after_this = self._ask_after_this and not awaits_tools
        if self._has_new_input:
            self.request(now)
        if self._has_new_input or awaits_tools:
            self._reply.asked_again = 0
            return ResponseResult.UNFINISHED
        return self._judge(response, tools_running, now)

    def request_limited(self, failure: Failure, now: float) -> None:
        """Handles a rate limit that came as an error event, in place of the awaited response."""
        self._request_is_redundant = False
        if self.owed and self._state is not ResponseState.ACTIVE:
            self._state = ResponseState.IDLE
            self._retry(failure, now)

    def request_dropped(self, now: float) -> None:
        """Handles a request that the provider dropped because it had begun a response of its own.
        We may have mistaken that response for ours, so any new input still needs another."""
        self._request_is_redundant = False
        self._ask_after_this |= self._has_new_input
        if self._state is ResponseState.ASKED:
            self._state = ResponseState.IDLE
            self.request(now, RETRY_SECONDS)

    def _check_for_audio(self, response: _Response, has_words: bool) -> Failure | None:
        """Returns a failure if the model answered in text only, or keeps calling tools without
        speaking. Either way the caller hears nothing."""
        self._wordless = self._wordless + 1 if response.called_tool and not response.spoken else 0
        acted = response.spoken or response.called_tool or response.waits or response.ends_call
        looping = self._wordless > MOST_WORDLESS
        self._reply.words_only |= looping
        return Failure(causes.NO_AUDIO) if looping or (has_words and not acted) else None

    def _judge(self, response: _Response, tools_running: bool, now: float) -> ResponseResult:
        reply, chose_silence = self._reply, response.waits and not response.ends_call
        if not (response.answered or chose_silence):
            if tools_running:
                return ResponseResult.UNFINISHED
            if reply.asked_again < (ASKS_AFTER_PREAMBLE if response.spoken else ASKS_AFTER_NOTHING):
                reply.asked_again += 1
                reply.words_only |= response.ends_call
                self.request(now)
                return ResponseResult.UNFINISHED
        self._reply = _Reply()
        if response.answered or (response.spoken and (chose_silence or reply.words_only)):
            self._patience.note_complete_reply()
            return ResponseResult.ANSWERED
        if reply.words_only:
            return ResponseResult.DISOBEYED
        if chose_silence:
            return ResponseResult.WAITED
        self._empty_at = now
        return ResponseResult.EMPTY

    def _retry(self, failure: Failure, now: float) -> None:
        if failure.remedy is Remedy.WAIT:
            wait_seconds = self._rate_limit.hit(failure, now)
        else:
            self._failures.append(failure)
            wait_seconds = RETRY_SECONDS * len(self._failures)
        self.request(now, wait_seconds)
        self._timer.allow_from(now + wait_seconds)
        if self.doubted_at is None:  # the time that a limit or a filter costs is not slowness
            self._timer.expect_progress_from(now + wait_seconds)
        if len(self._failures) >= MOST_FAILURES or failure.remedy is Remedy.GIVE_UP:
            # The provider's next session would have the same filter.
            if failure.cause == causes.CONTENT_FILTER:
                failure = replace(failure, remedy=Remedy.GIVE_UP)
            self._fault = NoReply(failure, self._timer.since or now)

    def _cancel(self, response_id: str) -> None:
        self.ignore(response_id)
        self._out.append(CancelResponse(self._session, response_id))

    def _ignore_current(self) -> None:
        if self._current.id:
            self.ignore(self._current.id)
            self._current = _Response()
