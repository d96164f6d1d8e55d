"""Detects children that have frozen, so that their parent can kill them.

A frozen process still gets its share of new connections, and a lone node has no peer to rescue its
calls. Killing the process closes its streams, and its successor takes the connections that wait.
"""

# This leaves a successor time to start before the callers have waited 10 s.
FROZEN_SECONDS = 6.0
OWN_PAUSE_SECONDS = 1.0


class FrozenChildren:
    """Tracks when each child last said that it is alive, from the first time that it does."""

    def __init__(self) -> None:
        self._alive_at: dict[int, float] = {}
        self._checked_at = 0.0

    def mark_alive(self, pid: int, now: float) -> None:
        self._alive_at[pid] = now

    def is_watched(self, pid: int | None) -> bool:
        return pid in self._alive_at

    def frozen(self, now: float) -> list[int]:
        """Returns the process ids that have newly gone silent, including any that exited."""
        if now - self._checked_at > OWN_PAUSE_SECONDS:
            # The parent itself was paused, as on a suspended machine. The children were probably
            # paused too, so their timers start again.
            self._alive_at = dict.fromkeys(self._alive_at, now)
        self._checked_at = now
        pids = [pid for pid, at in self._alive_at.items() if now - at >= FROZEN_SECONDS]
        for pid in pids:
            del self._alive_at[pid]
        return pids
