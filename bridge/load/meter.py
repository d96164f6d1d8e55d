"""Measures the event loop: how late its timers are, and how much of the time it is busy."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path

from bridge.load.estimator import MEASURE_SECONDS, Measurement

# Only Linux has these files. Elsewhere, time without a core shows only as lateness.
SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class Meter:
    """Passes a measurement to `report` every `MEASURE_SECONDS`, for one wake-up of the loop."""

    def __init__(
        self, count_calls: Callable[[], int], report: Callable[[Measurement], None]
    ) -> None:
        self._count_calls = count_calls
        self._report = report
        self._worst_lateness_seconds = 0.0

    def take_worst_lateness(self) -> float:
        """Returns the worst lateness, in seconds, since this was last called."""
        worst, self._worst_lateness_seconds = self._worst_lateness_seconds, 0.0
        return worst

    async def run(self) -> None:
        try:
            statistics = FileIO(SCHEDULER_STATISTICS)
        except OSError:
            await self._measure(lambda: 0.0)
        else:
            with statistics:
                await self._measure(lambda: _seconds_waited(statistics))

    async def _measure(self, seconds_waited: Callable[[], float]) -> None:
        quota = _quota_in_cores()

        def read_clocks() -> tuple[float, float, float, float]:
            # A quota covers every thread, and a process that has used it up is stopped.
            of_quota = time.process_time() / quota if quota else 0.0
            return time.monotonic(), time.thread_time(), seconds_waited(), of_quota

        before = read_clocks()
        while True:
            await asyncio.sleep(MEASURE_SECONDS)
            after = read_clocks()
            seconds, ran, waited, of_quota = (b - a for a, b in zip(before, after, strict=True))
            before, lateness_seconds = after, max(seconds - MEASURE_SECONDS, 0.0)
            self._worst_lateness_seconds = max(self._worst_lateness_seconds, lateness_seconds)
            cpu, busy = max(ran, of_quota) / seconds, max(ran + waited, of_quota) / seconds
            self._report(Measurement(self._count_calls(), cpu, busy, lateness_seconds))


def _seconds_waited(statistics: FileIO) -> float:
    """Returns for how long, in all, this thread has been ready to run but without a core."""
    statistics.seek(0)
    return int(statistics.read(128).split()[1]) / 1e9


def _quota_in_cores() -> float | None:
    """Returns the limit on the CPU of the node's container, if it has one."""
    with suppress(OSError, ValueError):  # Without a limit, the first word is "max".
        allowed, period = CPU_QUOTA.read_text().split()
        return int(allowed) / int(period)
    return None
