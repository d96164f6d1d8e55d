"""Spaces out attempts to open a session, and limits how long a caller is kept waiting."""

from random import Random

BUDGET_SECONDS = 20.0
# Only a session that lasts this long renews the budget. Otherwise a provider that accepts and
# then drops would keep the caller in a loop of music and apologies.
STABLE_SECONDS = 10.0
FIRST_DELAY_SECONDS = 0.25
LONGEST_DELAY_SECONDS = 3.0


class Retries:
    def __init__(self, random: Random) -> None:
        self.next_at = 0.0
        self.give_up_at: float | None = None
        self._random = random
        self._failures = 0
        self._left_seconds = BUDGET_SECONDS
        self._restored_at: float | None = None

    def failed(self, since: float, now: float) -> None:
        if self._restored_at is not None and since - self._restored_at >= STABLE_SECONDS:
            self._failures, self._left_seconds = 0, BUDGET_SECONDS
        self._restored_at = None
        if self.give_up_at is None:
            self.give_up_at = since + self._left_seconds
        delay = min(FIRST_DELAY_SECONDS * 2 ** (self._failures - 1), LONGEST_DELAY_SECONDS)
        self.next_at = now + (delay * self._random.uniform(0.5, 1.0) if self._failures else 0.0)
        self._failures += 1

    def restored(self, now: float) -> None:
        if self.give_up_at is not None:
            self._left_seconds = self.give_up_at - now
            self.give_up_at = None
            self._restored_at = now
