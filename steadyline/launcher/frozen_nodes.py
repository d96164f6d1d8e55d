"""Finds nodes that have frozen.

The kernel goes on giving such a node its share of the connections, and a lone node has no peer to
rescue its calls. Killing it closes its streams, and its successor takes over its socket.
"""

# A successor still has time to start before the callers have waited 10 s.
FROZEN_SECONDS = 6.0
OWN_PAUSE_SECONDS = 1.0


class FrozenNodes:
    """A node is watched from the first time that it says it is alive."""

    def __init__(self) -> None:
        self._heard_at: dict[int, float] = {}
        self._checked_at = 0.0

    def heard(self, pid: int, now: float) -> None:
        self._heard_at[pid] = now

    def frozen(self, now: float) -> list[int]:
        """Returns the processes that have newly gone silent, including any that have ended."""
        if now - self._checked_at > OWN_PAUSE_SECONDS:
            # Whatever held the launcher still, such as a suspended machine, held the nodes too.
            self._heard_at = dict.fromkeys(self._heard_at, now)
        self._checked_at = now
        pids = [pid for pid, at in self._heard_at.items() if now - at >= FROZEN_SECONDS]
        for pid in pids:
            del self._heard_at[pid]
        return pids
