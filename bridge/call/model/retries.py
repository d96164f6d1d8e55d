"""Spaces out attempts to open a session, and limits how long a caller is kept waiting."""

from random import Random

# Only a session that lasts this long renews the budget. Otherwise a provider that accepts and
# then drops would keep the caller in a loop of music and apologies.
STABLE_SECONDS = 10.0
FIRST_DELAY_SECONDS = 0.25
LONGEST_DELAY_SECONDS = 3.0


class Retries:
    """Exponential backoff with jitter, within a budget of time spent without a session."""

    def __init__(self, budget_seconds: float, random: Random) -> None:
        self.next_at = 0.0
        self.give_up_at: float | None = None
        self._random = random
        self.failures = 0
        self._budget_seconds = self._left_seconds = budget_seconds
        self._restored_at: float | None = None

    def failed(self, since: float, now: float) -> None:
        """Schedules the next attempt, after a failure that began at `since`."""
        if self._restored_at is not None and since - self._restored_at >= STABLE_SECONDS:
            self.failures, self._left_seconds = 0, self._budget_seconds
        self._restored_at = None
        if self.give_up_at is None:
            self.give_up_at = since + self._left_seconds
            if not self.failures:  # leave time to retry, however long the detection took
                self.give_up_at = max(self.give_up_at, now + self._left_seconds / 2)
        delay = min(FIRST_DELAY_SECONDS * 2 ** min(self.failures - 1, 8), LONGEST_DELAY_SECONDS)
        self.next_at = now + (delay * self._random.uniform(0.5, 1.0) if self.failures else 0.0)
        self.failures += 1

    def skip_delay(self, now: float) -> None:
        self.next_at = now

    def is_out_of_time(self, now: float) -> bool:
        return self.give_up_at is not None and now >= self.give_up_at

    def restored(self, now: float) -> None:
        """Stops spending the budget, because the call has a session again."""
        if self.give_up_at is not None:
            self._left_seconds = self.give_up_at - now
            self.give_up_at = None
            self._restored_at = now
