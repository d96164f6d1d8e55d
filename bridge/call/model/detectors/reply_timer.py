"""Times the caller's wait for a reply, to detect a session that has stopped replying."""

from collections import deque
from dataclasses import dataclass

from bridge import causes
from bridge.call.events import Failure

# If the caller interrupts a wait sooner than this, the model has not had a fair chance to reply.
FAIR_WAIT_SECONDS = 2.0
# If no response has even begun, this is fair enough, because a model begins one before it thinks.
FAIR_START_SECONDS = 1.25
# A reply is raced after this share of the agent's limit, but never before a fair wait.
LATE_SHARE = 0.25
# It also has to take this much longer than the slowest of the call's latest replies.
SLOWER_BY, LATEST_REPLIES = 1.25, 4
# If the caller has already waited in vain, their next turn's reply is late after only this long.
LATE_AGAIN_SECONDS = 0.75
MOST_RIVALS = 3  # A call races at most this many rivals until the model next completes a reply.


@dataclass(frozen=True, slots=True)
class NoReply:
    """A reason to replace a session that owes a reply, and the time at which the fault began."""

    failure: Failure
    since: float


class Patience:
    """Decides how long a call waits for a reply before it races a rival, and how often it does so.

    It outlives sessions. If the provider is slow for everybody, a rival can do no better and only
    adds to the load, so each slow reply makes the call more patient.
    """

    def __init__(self, limit_seconds: float) -> None:
        self.limit_seconds = limit_seconds  # after which the session is replaced in any case
        self._least_seconds = max(limit_seconds * LATE_SHARE, FAIR_WAIT_SECONDS)
        self.late_after_seconds = self._least_seconds
        self.rivals_left = MOST_RIVALS
        self.doubts_silence = True  # until a rival has agreed with an empty reply
        self._waits: deque[float] = deque(maxlen=LATEST_REPLIES)

    def note_wait(self, seconds: float) -> None:
        """Notes how long a session that was working took to reply."""
        self._waits.append(seconds)
        self.late_after_seconds = max(self._least_seconds, SLOWER_BY * max(self._waits))

    def note_rival(self) -> None:
        self.rivals_left -= 1

    def note_refused_rival(self) -> None:
        """Stops racing for this reply, because a limit or a filter would stop any rival."""
        self.rivals_left = 0

    def note_silent_rival(self) -> None:
        self.doubts_silence = False

    def note_complete_reply(self) -> None:
        self.rivals_left = MOST_RIVALS


class ReplyTimer:
    """Runs while a reply is owed. A caller who keeps saying "hello?" ends each wait, so interrupted
    waits are added up and taken off the time that the next wait is allowed."""

    def __init__(self, patience: Patience) -> None:
        self.since: float | None = None  # the start of the wait for a reply's first or next audio
        self.overdue_at = 0.0
        self.progress_at = 0.0  # when the wait began, or the reply last moved on
        self.late_at = 0.0
        self._patience = patience
        self._limit_seconds = patience.limit_seconds
        self._reply_has_begun = False
        self._has_retried = False  # in this wait
        self._interrupted_since: float | None = None
        self._interrupted_seconds = 0.0

    def start(self, now: float) -> None:
        """Starts a wait, unless one is already running."""
        if self.since is None:
            left_seconds = max(self._limit_seconds - self._interrupted_seconds, FAIR_WAIT_SECONDS)
            self.since, self.overdue_at = now, now + left_seconds
            self._reply_has_begun = self._has_retried = False
            self.expect_progress_from(now)
            if self._interrupted_seconds:
                self.late_at = max(
                    self.late_at - self._interrupted_seconds, now + LATE_AGAIN_SECONDS
                )

    def expect_progress_from(self, at: float) -> None:
        """Counts the reply's lateness from `at`. The time at which it is overdue stays the same."""
        self.progress_at, self.late_at = at, at + self._patience.late_after_seconds

    def note_progress(self, now: float) -> None:
        """Notes audio or a tool call, and how long it took if it was the first or was late."""
        if self.since is not None and (now >= self.late_at or not self._reply_has_begun):
            self._reply_has_begun = True
            self._patience.note_wait(now - self.progress_at)
        self.expect_progress_from(now)

    def allow_from(self, at: float) -> None:
        """Gives the session its full time again, counted from a retry at `at`."""
        self.overdue_at, self._has_retried = at + self._limit_seconds, True

    def audio_arrived(self, more_expected: bool, now: float) -> None:
        """Forgets the interrupted waits, and restarts the wait if the response has more to send."""
        self.note_progress(now)
        self._interrupted_since, self._interrupted_seconds = None, 0.0
        if more_expected:
            self.since, self.overdue_at = now, now + self._limit_seconds

    def stop(self) -> None:
        """Ends the wait, because the reply is no longer wanted."""
        self.since = None

    def interrupt(self, has_response: bool, now: float) -> None:
        """Ends the wait because the caller has broken in, and adds it up if it was a fair one.

        A session that reported a failure or a rate limit in this wait was not ignoring the caller.
        """
        since, self.since = self.since, None
        fair_seconds = FAIR_WAIT_SECONDS if has_response else FAIR_START_SECONDS
        if since is not None and now - since >= fair_seconds and not self._has_retried:
            self._interrupted_since = self._interrupted_since or since
            self._interrupted_seconds += now - since

    def finish(self) -> None:
        """Ends the wait and forgets the interrupted waits, because a response has completed."""
        self.since, self._interrupted_since, self._interrupted_seconds = None, None, 0.0

    def timeout(self, now: float) -> NoReply | None:
        """Returns the fault if the reply is overdue."""
        if self.since is None or now < self.overdue_at:
            return None
        return NoReply(Failure(causes.NO_REPLY), self._interrupted_since or self.since)
