"""Keeps a node that has been frozen from acting on calls that were rescued meanwhile.

A node that wakes first finds what has piled up in its sockets and timers, and only later learns
that a call has moved. So for a while it fences its calls: it treats each as one that may now be
another node's.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from bridge.records import Record, ToolRecord

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.25
# A longer pause counts as a freeze. No rescuer claims a call after a shorter one.
FROZEN_SECONDS = 2.0
# Within this time the node learns of a rescue, or notices that its old stream has gone silent.
FENCED_SECONDS = 10.0


class _Held(NamedTuple):
    sid: str
    record: Record
    until: float  # On the clock `Fence._awake_seconds`.


class Fence:
    """Detects a freeze, fences every call then in `sids`, and holds back those calls' records."""

    def __init__(self, sids: Collection[str], record: Callable[[Record], None]) -> None:
        self._sids = sids
        self._record = record
        self._ticked_at: float | None = None
        self._awake_seconds = 0.0  # A clock that stands still during a freeze.
        self._fenced: set[str] = set()
        self._fenced_until = 0.0
        self._held: deque[_Held] = deque()

    def is_fenced(self, sid: str) -> bool:
        self._tick()  # After a freeze, any other task may be woken before `run` is.
        return sid in self._fenced

    def record(self, record: Record) -> None:
        """Passes a record on, or holds it if its call is fenced.

        If that call has moved, the record describes outages and turns that the caller never had.
        A tool's record is never held, because it is true wherever the call is.
        """
        sid = getattr(record, "call_id", record.id)
        if self.is_fenced(sid) and not isinstance(record, ToolRecord):
            self._held.append(_Held(sid, record, self._awake_seconds + FENCED_SECONDS))
        else:
            self._record(record)

    def discard(self, sid: str) -> None:
        """Drops the held records of a call that has turned out to be on another node."""
        if sid in self._fenced:
            self._held = deque(held for held in self._held if held.sid != sid)

    def release(self) -> None:
        """Lifts the fence from every call, and passes on every record that is held."""
        self._fenced.clear()
        while self._held:
            self._record(self._held.popleft().record)

    async def run(self) -> None:
        self._ticked_at = time.monotonic()
        try:
            while True:
                await asyncio.sleep(TICK_SECONDS)
                self._tick()
        finally:
            self._ticked_at = None

    def _tick(self) -> None:
        if self._ticked_at is None:
            return
        now = time.monotonic()
        gap, self._ticked_at = now - self._ticked_at, now
        if gap > FROZEN_SECONDS:
            logger.warning("This node did not run for %.1f s", gap)
            self._fenced.update(self._sids)
            self._fenced_until = self._awake_seconds + FENCED_SECONDS
            return
        self._awake_seconds += gap
        if self._awake_seconds >= self._fenced_until:
            self.release()
        # A node that stalls again and again never lifts the fence, but must still record.
        while self._held and self._held[0].until <= self._awake_seconds:
            self._record(self._held.popleft().record)
