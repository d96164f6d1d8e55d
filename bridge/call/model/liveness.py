"""Pings the session in use, and says when it has been quiet for too long."""

from collections import deque

from bridge.call.commands import Command, Ping

PING_SECONDS = 1.0
UNTIMED_PING = 0.0  # the time on a spare's ping, whose pong may come once a call has taken it
LONGEST_QUIET_SECONDS = 10.0
# Allowed for a stalled network, where the provider answers no pings to show that there is none.
UNSEEN_STALL_SECONDS = 1.5


class Liveness:
    def __init__(self, out: list[Command], quiet_seconds: float) -> None:
        self._quiet_seconds = quiet_seconds
        self.last_sign_at = 0.0
        self.ping_at = 0.0
        self._out = out
        self._excluded_seconds = 0.0
        self._answered_ping_at = 0.0
        self._pong_seconds: deque[float] = deque(maxlen=30)

    @property
    def is_watching(self) -> bool:
        return bool(self._pong_seconds)

    @property
    def stalls_at(self) -> float | None:
        """None for a provider that has never answered a ping: its silence proves nothing."""
        if not self._pong_seconds:
            return None
        limit = min(max(self._quiet_seconds, 3 * max(self._pong_seconds)), LONGEST_QUIET_SECONDS)
        return self.last_sign_at + self._excluded_seconds + limit

    def has_caught_up_with(self, at: float, now: float) -> bool:
        """Whether the session has received all that was sent to it before `at`."""
        return (self._answered_ping_at if self.is_watching else now - UNSEEN_STALL_SECONDS) >= at

    def note_sign_of_life(self, now: float) -> None:
        self.last_sign_at = now
        self._excluded_seconds = 0.0

    def pong(self, ping_sent_at: float, now: float) -> None:
        if UNTIMED_PING < ping_sent_at <= now:
            self._pong_seconds.append(now - ping_sent_at)
            self._answered_ping_at = ping_sent_at

    def forget_pongs(self) -> None:
        self._pong_seconds.clear()

    def exclude(self, seconds: float) -> None:
        """Our own process was not running, so the session cannot be blamed for that time."""
        self._excluded_seconds += seconds

    def advance(self, session: int, now: float) -> None:
        if now >= self.ping_at:
            self._out.append(Ping(session, now))
            self.ping_at = now + PING_SECONDS
