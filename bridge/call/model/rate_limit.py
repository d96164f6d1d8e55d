"""Waits out a provider's rate limit. It is the account's, so a new session would not lift it."""

from bridge.call.events import Failure

# A longer wait than this gets hold music, so it is an outage and worth a move to the fallback.
SHORT_WAIT_SECONDS = 3.0
SHORTEST_RETRY_SECONDS = 0.5
# The provider's figure is only an estimate, and a request that fails costs nothing.
LONGEST_RETRY_SECONDS = 10.0


class RateLimit:
    def __init__(self, budget_seconds: float) -> None:
        self.failure: Failure | None = None  # set while the session in use is limited
        self.since = 0.0  # when the caller began to wait, at whichever provider
        self.is_long = False
        self.is_out_of_time = False
        self._budget_seconds = budget_seconds

    def hit(self, failure: Failure, now: float) -> float:
        """Notes a response that the limit refused, and returns how long to wait before asking."""
        self.failure, self.since = failure, self.since or now
        waited_seconds = now - self.since
        self.is_long |= waited_seconds + failure.retry_after_seconds > SHORT_WAIT_SECONDS
        self.is_out_of_time = waited_seconds >= self._budget_seconds
        seconds = max(failure.retry_after_seconds, SHORTEST_RETRY_SECONDS, waited_seconds / 4)
        return min(seconds, LONGEST_RETRY_SECONDS, self._budget_seconds - waited_seconds)

    def exclude(self, seconds: float) -> None:
        """Leaves out time in which the caller was talking, and so was not waiting."""
        if self.since:
            self.since += seconds

    def session_ended(self) -> None:
        """The next session may be at another provider. The caller's wait goes on all the same."""
        self.failure, self.is_long, self.is_out_of_time = None, False, False

    def lifted(self) -> None:
        self.session_ended()
        self.since = 0.0
