"""Measures the node that it runs in, and is its heartbeat."""

import asyncio
import os
import socket
import sys
import time
from dataclasses import asdict
from itertools import count

import psutil

from bridge.conditions import Condition, Kind
from bridge.realtime.pool import Pool
from bridge.runtime.router import Router
from monitoring.ingest.writer import Writer
from monitoring.records import NodeRecord, SampleRecord

HEARTBEAT_SECONDS = 2.0
HEARTBEATS_PER_SAMPLE = 5
LAG_PROBE_SECONDS = 0.25


class Heartbeat:
    def __init__(self, node_id: str, router: Router, pool: Pool, writer: Writer) -> None:
        self.ready = False
        self._node_id = node_id
        self._router = router
        self._pool = pool
        self._writer = writer
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self._started_at = time.time()
        self._process = psutil.Process()
        self._worst_lag_seconds = 0.0
        self._ready_at: float | None = None
        self._dropped, self._dropped_at = 0, 0.0

    @property
    def heap_bytes(self) -> int:
        """What is resident without mapped files and shared memory. Only Linux tells those apart."""
        memory = self._process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))

    async def run(self) -> None:
        for beat in count():
            self.heartbeat()
            if beat % HEARTBEATS_PER_SAMPLE == 0:
                self._sample()
            next_beat = time.monotonic() + HEARTBEAT_SECONDS
            while (asleep_at := time.monotonic()) < next_beat:
                await asyncio.sleep(LAG_PROBE_SECONDS)
                lag_seconds = time.monotonic() - asleep_at - LAG_PROBE_SECONDS
                self._worst_lag_seconds = max(self._worst_lag_seconds, lag_seconds)

    def heartbeat(self, stopped: bool = False) -> None:
        now = time.time()
        if self.ready:
            self._ready_at = now
        if self._writer.dropped > self._dropped:
            self._dropped, self._dropped_at = self._writer.dropped, now
        conditions = self._router.conditions()
        if self._dropped:
            conditions.append(Condition(Kind.DROPPED, self._dropped_at))
        self._writer.record(
            NodeRecord(
                id=self._node_id,
                as_of=now,
                name=self.name,
                started_at=self._started_at,
                stopped_at=now if stopped else None,
                heap_bytes=self.heap_bytes,
                records_dropped=self._writer.dropped,
                ready=self.ready,
                bad_caller_messages=self._router.bad_messages,
                bad_model_messages=self._pool.bad_messages,
                ready_at=self._ready_at,
                signed_at=self._router.signed_at,
                conditions=[asdict(condition) for condition in conditions],
                call_ids=[runner.identity.sid for runner in self._router.in_progress()],
            )
        )

    def _sample(self) -> None:
        now = time.time()
        self._writer.record(
            SampleRecord(
                id=f"{self._node_id}/{now:.3f}",
                as_of=now,
                node_id=self._node_id,
                heap_bytes=self.heap_bytes,
                rss_bytes=self._process.memory_info().rss,
                allocated_blocks=sys.getallocatedblocks(),
                loop_lag_seconds=self._worst_lag_seconds,
                calls=len(self._router.carried()),
                tasks=len(asyncio.all_tasks()),
            )
        )
        self._worst_lag_seconds = 0.0
