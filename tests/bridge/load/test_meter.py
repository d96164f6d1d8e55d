"""The meter, on a real loop."""

import asyncio
import time

import pytest

from bridge.load import meter
from simulator import until
from tests.bridge.runtime.test_rescue import running


def spin(cpu_seconds):
    end = time.thread_time() + cpu_seconds
    while time.thread_time() < end:
        pass


async def measure(work):
    found = []
    measuring = meter.Meter(lambda: 7, found.append)
    async with running(measuring.run()):
        await asyncio.sleep(0)
        work()
        await until(lambda: found)
    return found[0], measuring


@pytest.mark.real_time
async def test_blocked_loop_is_late_but_has_not_run():
    found, measuring = await measure(lambda: time.sleep(0.35))
    assert (found.calls, found.cpu < 0.2, found.lateness_seconds >= 0.1) == (7, True, True)
    assert measuring.take_worst_lateness() >= found.lateness_seconds
    assert measuring.take_worst_lateness() == 0


@pytest.mark.parametrize(("quota", "factor"), [("max 100000", 1), ("25000 100000", 4), (None, 1)])
async def test_work_counts_against_a_containers_quota(monkeypatch, tmp_path, quota, factor):
    monkeypatch.setattr(meter, "CPU_QUOTA", tmp_path / "cpu.max")
    if quota:
        meter.CPU_QUOTA.write_text(quota)
    found, _ = await measure(lambda: spin(0.03))
    seconds = meter.MEASURE_SECONDS + found.lateness_seconds
    assert 0.03 * factor <= found.cpu * seconds < 0.09 * factor


@pytest.mark.parametrize("is_linux", [True, False])
async def test_waiting_for_a_core_is_busy(monkeypatch, tmp_path, is_linux):
    monkeypatch.setattr(meter, "CPU_QUOTA", tmp_path / "none")
    monkeypatch.setattr(meter, "SCHEDULER_STATISTICS", statistics := tmp_path / "schedstat")
    if is_linux:
        statistics.write_text("5 1000000000 9\n")
    found, _ = await measure(lambda: statistics.write_text("6 1100000000 10\n"))
    seconds = meter.MEASURE_SECONDS + found.lateness_seconds
    assert (found.busy - found.cpu) * seconds == pytest.approx(0.1 * is_linux, abs=0.002)
