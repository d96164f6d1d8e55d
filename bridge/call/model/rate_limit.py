"""Waits out a provider's rate limit. The limit is on the account, so a new session is no help."""

from bridge.call.events import Failure

# A longer wait gets hold music, so it counts as an outage and justifies a move to the fallback.
SHORT_WAIT_SECONDS = 3.0
SHORTEST_RETRY_SECONDS = 0.5
# We retry at least this often, because the provider's retry time is only an estimate and a refused
# request costs nothing.
LONGEST_RETRY_SECONDS = 10.0


class RateLimit:
    def __init__(self, budget_seconds: float) -> None:
        self.failure: Failure | None = None  # set while the session in use is limited
        self.since = 0.0  # when the caller began to wait, at any provider; 0 if not waiting
        self.is_long = False  # the wait exceeds `SHORT_WAIT_SECONDS`, or is expected to
        self.is_out_of_time = False  # the wait has used up the whole budget
        self._budget_seconds = budget_seconds

    def hit(self, failure: Failure, now: float) -> float:
        """Notes a response that the limit refused, and returns the seconds until the retry."""
        self.failure, self.since = failure, self.since or now
        waited_seconds = now - self.since
        self.is_long |= waited_seconds + failure.retry_after_seconds > SHORT_WAIT_SECONDS
        self.is_out_of_time = waited_seconds >= self._budget_seconds
        seconds = max(failure.retry_after_seconds, SHORTEST_RETRY_SECONDS, waited_seconds / 4)
        return min(seconds, LONGEST_RETRY_SECONDS, self._budget_seconds - waited_seconds)

    def exclude(self, seconds: float) -> None:
        """Leaves out of the wait a period in which the caller was talking."""
        if self.since:
            self.since += seconds

    def session_ended(self) -> None:
        """Forgets the limit, because the next session may be at another provider. It keeps `since`,
        because the caller is still waiting."""
        self.failure, self.is_long, self.is_out_of_time = None, False, False

    def lifted(self) -> None:
        self.session_ended()
        self.since = 0.0
