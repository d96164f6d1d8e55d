"""Measures the node that it runs in."""

import asyncio
import os
import socket
import sys
import time
from collections.abc import Callable, Sized

import psutil

from monitoring.records import NodeRecord, SampleRecord
from monitoring.writer import Writer

SAMPLE_SECONDS = 10.0
LAG_PROBE_SECONDS = 0.25


class Sampler:
    def __init__(
        self, node_id: str, calls: Sized, provider_trouble: Callable[[], str], writer: Writer
    ) -> None:
        self._node_id = node_id
        self._calls = calls
        self._provider_trouble = provider_trouble
        self._writer = writer
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._started_at = time.time()
        self._process = psutil.Process()

    async def run(self) -> None:
        worst_lag_seconds = 0.0
        while True:
            self.sample(worst_lag_seconds)
            worst_lag_seconds = 0.0
            next_sample = time.monotonic() + SAMPLE_SECONDS
            while (asleep_at := time.monotonic()) < next_sample:
                await asyncio.sleep(LAG_PROBE_SECONDS)
                lag_seconds = time.monotonic() - asleep_at - LAG_PROBE_SECONDS
                worst_lag_seconds = max(worst_lag_seconds, lag_seconds)

    def sample(self, lag_seconds: float = 0.0, stopping: bool = False) -> None:
        now = time.time()
        memory = self._process.memory_info()
        # What is left without mapped files and shared memory. Only Linux tells those apart.
        heap_bytes = memory.rss - getattr(memory, "shared", 0)
        self._writer.record(
            NodeRecord(
                id=self._node_id,
                as_of=now,
                name=self._name,
                started_at=self._started_at,
                stopped_at=now if stopping else None,
                heap_bytes=heap_bytes,
                records_dropped=self._writer.dropped,
                provider_trouble=self._provider_trouble(),
            )
        )
        self._writer.record(
            SampleRecord(
                id=f"{self._node_id}/{now:.3f}",
                as_of=now,
                node_id=self._node_id,
                heap_bytes=heap_bytes,
                rss_bytes=memory.rss,
                allocated_blocks=sys.getallocatedblocks(),
                loop_lag_seconds=lag_seconds,
                calls=len(self._calls),
            )
        )
