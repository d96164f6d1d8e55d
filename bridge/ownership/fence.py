"""Keeps a node that has been frozen from acting on calls that were rescued meanwhile.

On waking, a node first finds what piled up in its sockets and timers, and only later that a call
has moved. So for a while it doubts that the calls which it had are still its own.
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
# No call is claimed from a node that has been still for less than this.
FROZEN_SECONDS = 2.0
# By then a rescue has shown itself, or a stream that Twilio has left has been found silent.
DOUBT_SECONDS = 10.0


class _Held(NamedTuple):
    sid: str
    record: Record
    until: float  # by `Fence._awake_seconds`


class Fence:
    """After a freeze, doubts every call in `sids` and holds its records back from `record`."""

    def __init__(self, sids: Collection[str], record: Callable[[Record], None]) -> None:
        self._sids = sids
        self._record = record
        self._ticked_at: float | None = None
        self._awake_seconds = 0.0  # a clock that stands still during a freeze
        self._doubted: set[str] = set()
        self._doubt_ends_at = 0.0
        self._held: deque[_Held] = deque()

    def doubts(self, sid: str) -> bool:
        self._tick()  # after a freeze, anything may run before `run` does
        return sid in self._doubted

    def record(self, record: Record) -> None:
        """Passes a record on, or holds it if its call is doubted.

        If that call has moved, the record tells of outages and turns that the caller never had.
        A tool's record is never held, because it is true wherever the call is.
        """
        sid = getattr(record, "call_id", record.id)
        if self.doubts(sid) and not isinstance(record, ToolRecord):
            self._held.append(_Held(sid, record, self._awake_seconds + DOUBT_SECONDS))
        else:
            self._record(record)

    def discard(self, sid: str) -> None:
        """Drops the held records of a call that has turned out to be on another node."""
        if sid in self._doubted:
            self._held = deque(held for held in self._held if held.sid != sid)

    def release(self) -> None:
        """Ends the doubt, and passes on every record that is held."""
        self._doubted.clear()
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
            self._doubted.update(self._sids)
            self._doubt_ends_at = self._awake_seconds + DOUBT_SECONDS
            return
        self._awake_seconds += gap
        if self._awake_seconds >= self._doubt_ends_at:
            self.release()
        # A node that stalls again and again never stops doubting, but its calls must be recorded.
        while self._held and self._held[0].until <= self._awake_seconds:
            self._record(self._held.popleft().record)
