"""Times the caller's wait for a reply, to detect a session that has stopped replying."""

from dataclasses import dataclass

from bridge import causes
from bridge.call.events import Failure

# If the caller interrupts a wait sooner than this, the model has not had a fair chance to reply.
FAIR_WAIT_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class NoReply:
    """A reason to replace a session that owes a reply, and the time at which the fault began."""

    failure: Failure
    since: float


class ReplyTimer:
    """Runs while a reply is owed. A caller who keeps saying "hello?" ends each wait, so interrupted
    waits are added up and taken off the time that the next wait is allowed."""

    def __init__(self, limit_seconds: float) -> None:
        self.since: float | None = None  # the start of the wait for a reply's first or next audio
        self.overdue_at = 0.0
        self._limit_seconds = limit_seconds
        self._interrupted_since: float | None = None
        self._interrupted_seconds = 0.0

    def start(self, now: float) -> None:
        """Starts a wait, unless one is already running."""
        if self.since is None:
            left_seconds = max(self._limit_seconds - self._interrupted_seconds, FAIR_WAIT_SECONDS)
            self.since, self.overdue_at = now, now + left_seconds

    def allow_from(self, at: float) -> None:
        """Gives the session its full time again, counted from a retry at `at`."""
        self.overdue_at = at + self._limit_seconds

    def audio_arrived(self, more_expected: bool, now: float) -> None:
        """Forgets the interrupted waits, and restarts the wait if the response has more to send."""
        self._interrupted_since, self._interrupted_seconds = None, 0.0
        if more_expected:
            self.since, self.overdue_at = now, now + self._limit_seconds

    def interrupt(self, counts: bool, now: float) -> None:
        """Ends the wait without a reply. If it `counts`, and was long enough, it is added up."""
        since, self.since = self.since, None
        if counts and since is not None and now - since >= FAIR_WAIT_SECONDS:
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
