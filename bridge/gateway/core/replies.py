"""Times one session's replies, and asks it for those that a fault has cost the client.

The client owns turn-taking. So we ask only for a response that the client has asked for, or that
its session had begun or would have begun by itself.
"""

from bridge import causes
from bridge.call.dialogue.responses import MOST_FAILURES, RETRY_SECONDS
from bridge.call.events import Failure, Remedy
from bridge.call.model.detectors.reply_timer import NoReply, Patience, ReplyTimer
from bridge.call.model.rate_limit import RateLimit
from bridge.gateway.core.client.outbox import Json
from bridge.gateway.core.client.settings import Settings
from bridge.gateway.core.requests import CANCEL, CREATE, RESPOND, Request
from bridge.gateway.core.session import Session

# If a response has begun and its session answers pings, the model is most likely thinking. So it is
# raced only after `THINKING_SHARE` of the agent's limit, and its session is kept for
# `THINKING_SECONDS`.
THINKING_SHARE, THINKING_SECONDS = 0.5, 30.0


class Replies:
    """Tracks the reply that one session owes. A new session gets a new instance.

    The detectors read the same properties here as in the bridge's `Responses`, which explains them.
    """

    def __init__(
        self, session: Session, settings: Settings, patience: Patience, rate_limit: RateLimit
    ) -> None:
        self.session = session
        self.caller_speaking = False
        self.caller_active_at = 0.0
        self.active_id = ""  # of the conversation's response that is being generated
        self.has_spoken = False  # that response has some output
        self.waiting: list[Request] = []
        # Set from a fault until a reply is complete. In that time the client may not know what the
        # session is doing.
        self.is_recovering = False
        self._settings = settings
        self._patience = patience
        self._rate_limit = rate_limit
        self._timer = ReplyTimer(patience)
        self._ask_at = 0.0
        self._hears_caller = False  # a turn is open, and the client has not stopped sending it
        self._has_answered = False  # that response has more than a preamble
        self._failures: list[Failure] = []
        self._fault: NoReply | None = None

    @property
    def owed(self) -> bool:
        return self._timer.since is not None

    @property
    def doubted_at(self) -> float | None:
        timer = self._timer
        if not self.owed or self._rate_limit.failure:
            return None
        if self._may_be_thinking:
            return max(
                timer.late_at, timer.progress_at + THINKING_SHARE * self._patience.limit_seconds
            )
        return timer.late_at

    @property
    def progress_at(self) -> float:
        return self._timer.progress_at

    @property
    def last_failure(self) -> Failure | None:
        return self._failures[-1] if self._failures else None

    @property
    def is_thinking(self) -> bool:
        return bool(self.active_id) and not self._has_answered

    @property
    def asked(self) -> list[Request]:
        """The requests for a reply that the session has been sent, and has not begun to answer."""
        return [request for request in self.session.unanswered if request.is_for_reply]

    @property
    def deadline(self) -> float | None:
        times = (
            self._overdue_at,
            self._ask_at if self._can_ask else None,
            self._out_of_band_overdue_at,
        )
        return min((at for at in times if at is not None), default=None)

    @property
    def _may_be_thinking(self) -> bool:
        return self.is_thinking and not self._failures

    @property
    def _overdue_at(self) -> float | None:
        timer = self._timer
        if not self.owed:
            return None
        thought_at = timer.progress_at + THINKING_SECONDS if self._may_be_thinking else 0.0
        return max(timer.overdue_at, thought_at)

    @property
    def _out_of_band_overdue_at(self) -> float | None:
        """When the session will have ignored a request for an out-of-band response for too long."""
        for request in self.session.unanswered:
            if request.type == RESPOND and not request.is_for_reply:
                return request.sent_at + self._patience.limit_seconds
        return None

    @property
    def _can_ask(self) -> bool:
        return bool(self.waiting) and not (self.active_id or self._hears_caller or self.asked)

    def ask(self, request: Request, now: float, after_seconds: float = 0.0) -> None:
        """Sends a request for a reply, or queues it if it or an earlier one has to wait."""
        self._start_wait(now)
        if not (after_seconds or self.waiting):
            self.session.send(request, now)
            return
        if not request.is_ours:
            self.drop_ours()
        self.waiting.append(request)
        if after_seconds:
            self._ask_at = now + after_seconds
            self._timer.allow_from(self._ask_at)
            if not self._failures:
                self._timer.expect_progress_from(self._ask_at)

    def retry(self, request: Request, failure: Failure, now: float) -> None:
        """Asks again after a failure, and gives up on the session if it keeps failing."""
        if failure.remedy is Remedy.WAIT:
            seconds = self._rate_limit.hit(failure, now)
        elif failure.remedy is Remedy.ASK_AGAIN:
            seconds = RETRY_SECONDS
        else:
            self._failures.append(failure)
            seconds = RETRY_SECONDS * len(self._failures)
        self.is_recovering = True
        self.ask(request, now, max(seconds, 0.001))
        is_fatal = failure.remedy in (Remedy.GIVE_UP, Remedy.RECONNECT)
        if is_fatal or len(self._failures) >= MOST_FAILURES:
            self.fail(failure, self._timer.since or now)

    def begin_recovery(self) -> None:
        self.is_recovering = True

    def fail(self, failure: Failure, since: float) -> None:
        self._fault = NoReply(failure, since)

    def take_served_by(self, response: Json) -> Request | None:
        """Removes and returns the client's waiting request, if this response already serves it.

        The session began the response by itself. Sending the request too would make it say the same
        thing twice.
        """
        lacks_an_item = any(request.type == CREATE for request in self.session.unanswered)
        if lacks_an_item or not self.waiting or self.waiting[0].is_ours:
            return None
        return self.waiting.pop(0) if self.waiting[0].is_plain_for(response) else None

    def is_cancelled(self, request: Request) -> bool:
        """Returns whether the client sent a cancellation before this request's response began."""
        later = (each for each in self.session.unanswered if each.serial > request.serial)
        return any(each.type == CANCEL and "response_id" not in each.event for each in later)

    def send_waiting(self, now: float) -> None:
        self._timer.start(now)
        self.session.send(self.waiting.pop(0), now)

    def drop_ours(self) -> None:
        self.waiting = [request for request in self.waiting if not request.is_ours]

    def stop_unless_owed(self) -> None:
        """Ends the wait if no reply is under way or asked for any longer."""
        if not (self.active_id or self.waiting or self.asked):
            self._timer.stop()

    def speech_started(self, is_new: bool, now: float) -> None:
        self._timer.interrupt(bool(self.active_id), now)
        self.caller_speaking, self.caller_active_at = True, now
        self._hears_caller = True
        if is_new and self._settings.responds_by_itself:
            self.drop_ours()

    def turn_ended(self, by_detection: bool, now: float) -> None:
        if self.caller_speaking:
            self._rate_limit.exclude(now - self.caller_active_at)
        self.caller_speaking, self.caller_active_at = False, now
        by_itself = by_detection and self._settings.responds_by_itself
        if by_itself or self.active_id or self.waiting:
            self._start_wait(now)

    def started(self, response_id: str, request: Request | None, now: float) -> None:
        self.active_id, self.has_spoken, self._has_answered = response_id, False, False
        if request is None:
            self.drop_ours()
            # A session answers in order, so it has ignored a request that is much older.
            for ignored in (
                r for r in self.asked if now > r.sent_at + self._patience.limit_seconds
            ):
                self.session.unanswered.remove(ignored)
        self._timer.start(now)

    def output_arrived(self, is_preamble: bool, now: float) -> None:
        self.has_spoken = True
        self._has_answered |= not is_preamble
        self._rate_limit.lifted()
        self._timer.audio_arrived(True, now)

    def provider_is_busy(self) -> None:
        """Stops timing until the next output, because the provider is running a tool itself."""
        self._timer.finish()

    def failed(self) -> None:
        """Notes the end of a response that is to be asked for again."""
        self.active_id = ""

    def done(self, was_cancelled: bool, now: float) -> None:
        self.active_id = ""
        if was_cancelled and not self._has_answered:
            self._timer.stop()
        else:
            self._failures.clear()
            self._rate_limit.lifted()
            self._patience.note_complete_reply()
            self._timer.finish()
        if self.waiting or self.asked:
            self._start_wait(now)
        elif not was_cancelled:
            self.is_recovering = False

    def advance(self, now: float, gets_audio: bool = True) -> NoReply | None:
        """Sends a request that is due. Returns a fault if the session has one."""
        self._hears_caller = self.caller_speaking and gets_audio
        if self._fault:
            return self._fault
        if (at := self._overdue_at) is not None and now >= at:
            return self._timer.timeout(now)
        if (at := self._out_of_band_overdue_at) is not None and now >= at:
            return NoReply(Failure(causes.NO_REPLY), at - self._patience.limit_seconds)
        if self._can_ask and now >= self._ask_at:
            self.send_waiting(now)
        return None

    def _start_wait(self, now: float) -> None:
        """Starts timing the reply. The session is not blamed while we hold a retry back."""
        self._timer.start(now)
        if self.waiting and self._ask_at > now:
            self._timer.allow_from(self._ask_at)
