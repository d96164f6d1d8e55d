"""Tells a node that is leaving whether another is ready to take its calls."""

import asyncio
import time
from datetime import datetime, timedelta

from django.db import Error
from django.utils import timezone

from bridge.ownership.peers import Peers
from bridge.ownership.staleness import LONGEST_GAP_SECONDS, Staleness
from common.db import QueryThreads
from monitoring import heartbeat_queries
from monitoring.node_liveness import SILENT_AFTER_SECONDS

# A heartbeat this old is a dead node's. No clock error or delay in storing it would explain it.
LONG_GONE = timedelta(minutes=10)


class Successors:
    """Looks for a ready node in the peers' announcements, and then in the stored heartbeats.

    A heartbeat counts only once it has been seen to change. Its age says little, because it is
    dated by another host's clock, and is delayed whenever Postgres is.
    """

    def __init__(self, node_id: str, peers: Peers) -> None:
        self._node_id = node_id
        self._peers = peers
        self._thread = QueryThreads("successors")
        self._staleness = Staleness()
        self._first_seen: dict[str, datetime] = {}
        self._beating: set[str] = set()

    async def any_is_ready(self) -> bool | None:
        """Returns whether another node is ready, or None if that cannot be told.

        While Postgres is away, a node that was last known to be ready is assumed still to be.
        """
        if self._peers.is_connected and any(self._peers.readiness().values()):
            return True
        try:
            async with asyncio.timeout(LONGEST_GAP_SECONDS):
                heartbeats = await self._thread.run(self._read_heartbeats)
        except (Error, TimeoutError):
            self._staleness.read_failed()
            announced = self._peers.readiness()
            self._beating -= {node_id for node_id, ready in announced.items() if not ready}
            return True if self._beating or any(announced.values()) else None
        self._first_seen = heartbeats | self._first_seen
        seconds = self._staleness.observe(heartbeats, time.monotonic())
        maybe_alive = {node_id for node_id in heartbeats if seconds[node_id] < SILENT_AFTER_SECONDS}
        self._beating = {each for each in maybe_alive if heartbeats[each] != self._first_seen[each]}
        if self._beating:
            return True
        return None if maybe_alive else False

    def _read_heartbeats(self) -> dict[str, datetime]:
        heartbeats = heartbeat_queries.ready_heartbeats(timezone.now() - LONG_GONE)
        return {node_id: at for node_id, at in heartbeats.items() if node_id != self._node_id}
