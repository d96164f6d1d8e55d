"""Tells how long a node's sign of life has stood still in Postgres.

It compares a sign only with its own earlier value, and times it on this node's clock, so clocks
that differ between hosts do not matter. It counts only time in which this node could read Postgres
promptly, because at other times the other node may not have been able to write.
"""

import math
from collections.abc import Mapping

LONGEST_GAP_SECONDS = 2.0
# Once Postgres is back, other nodes may need this long to connect and write what they hold.
CATCH_UP_SECONDS = 10.0


class Staleness:
    def __init__(self) -> None:
        self._signs: dict[str, tuple[object, float]] = {}  # each with when it was first seen
        self._read_at: float | None = None
        self._counts_from = -math.inf

    def read_failed(self) -> None:
        self._read_at = -math.inf

    def observe(self, signs: Mapping[str, object], now: float) -> dict[str, float]:
        """Takes a reading of every sign, and returns the seconds for which each has not changed."""
        if self._read_at is not None and (gap := now - self._read_at) > LONGEST_GAP_SECONDS:
            self._counts_from = max(self._counts_from, now + min(gap, CATCH_UP_SECONDS))
        self._read_at, earlier = now, self._signs
        self._signs = {
            key: earlier[key] if key in earlier and earlier[key][0] == sign else (sign, now)
            for key, sign in signs.items()
        }
        return {
            key: max(now - max(since, self._counts_from), 0.0)
            for key, (_, since) in self._signs.items()
        }
