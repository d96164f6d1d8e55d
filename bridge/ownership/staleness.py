"""Measures how long a value that another node keeps renewing in Postgres has stayed the same.

A value, such as a lease or a heartbeat, is compared only with its own earlier reading and timed on
this node's clock, so clocks that differ between hosts do not matter. Time counts only while this
node can read Postgres promptly, because otherwise the other node may have been unable to write.
"""

import math
from collections.abc import Mapping

# A longer gap between two readings means that Postgres, or this node, has stalled.
LONGEST_GAP_SECONDS = 2.0
# Once Postgres is back, other nodes may need this long to connect and write what they hold.
CATCH_UP_SECONDS = 10.0


class Staleness:
    def __init__(self) -> None:
        self._values: dict[str, tuple[object, float]] = {}  # Each with when it was first seen.
        self._read_at: float | None = None
        self._counts_from = -math.inf

    def read_failed(self) -> None:
        self._read_at = -math.inf

    def observe(self, values: Mapping[str, object], now: float) -> dict[str, float]:
        """Takes a reading of every value, and returns the seconds since each last changed."""
        if self._read_at is not None and (gap := now - self._read_at) > LONGEST_GAP_SECONDS:
            self._counts_from = max(self._counts_from, now + min(gap, CATCH_UP_SECONDS))
        self._read_at, earlier = now, self._values
        self._values = {
            key: earlier[key] if key in earlier and earlier[key][0] == value else (value, now)
            for key, value in values.items()
        }
        return {
            key: max(now - max(since, self._counts_from), 0.0)
            for key, (_, since) in self._values.items()
        }
