"""What a call costs in CPU, memory and delay, beside a plain relay and Pipecat.

The relay under test has the first core to itself. The load, Postgres and Celery share the rest.
"""

import argparse
import asyncio
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvloop

from benchmarks import peers
from benchmarks.load import Load
from tests.end_to_end.product import ACCOUNT_SID, API_KEY, AUTH_TOKEN, Product, free_port

WARM_UP_SECONDS, MEASURE_SECONDS = 7, 12
# The numbers of calls at which each is measured.
PLAN = {"plain": (25, 100), "pipecat": (25,), "daphne": (25, 100, 125), "uvicorn": (25, 100, 250)}
# Of the plain relay's CPU and of Pipecat's.
RATIOS = {"daphne": (1.25, 0.33), "uvicorn": (0.75, 0.20)}


@dataclass
class Measurement:
    cpu_ms: float  # for each second of a call
    heap_kb: float  # of the whole process
    p99_ms: float | None  # None where frames cannot be followed through it
    frames_lost: int
    heard: float  # the share of the time in which callers heard an answer
    load_cpu: float
    load_late_ms: float


@asynccontextmanager
async def relay(name, load):
    url = f"http://127.0.0.1:{(port := free_port())}"
    if name in ("plain", "pipecat"):
        async with peers.running(name, port, load.url, API_KEY, subprocess.DEVNULL) as process:
            yield url, psutil.Process(process.pid)
        return
    with tempfile.TemporaryDirectory() as folder:
        keys = {"OPENAI_API_KEY": API_KEY, "TWILIO_AUTH_TOKEN": AUTH_TOKEN}
        product = Product(Path(folder), STEADYLINE_REALTIME_URL=load.url, **keys)
        try:
            await product.start("up", f"--server={name}", port=port)
            make_way(product.child("worker"))
            yield url, product.child("web")
        finally:
            await product.stop()


def make_way(process):
    """Lowers the worker's priority, because each evaluation would delay the load by tens of ms.

    Where Linux schedules login sessions as groups, only the group's niceness counts.
    """
    for thread in process.threads():
        os.setpriority(os.PRIO_PROCESS, thread.id, 19)
    if (group := Path(f"/proc/{process.pid}/autogroup")).exists():
        group.write_text("19")


async def measure_interval(load, process):
    def cpu_seconds():
        return sum(process.cpu_times()[:2]), time.process_time()

    await asyncio.sleep(WARM_UP_SECONDS)
    gc.disable()  # a collection would hold the load up
    load.begin_measuring()
    load.measuring, started_at, before = True, time.monotonic(), cpu_seconds()
    await asyncio.sleep(MEASURE_SECONDS)
    load.measuring, seconds, after = False, time.monotonic() - started_at, cpu_seconds()
    call_seconds, memory, answer_bytes = (
        seconds * len(load.callers),
        process.memory_info(),
        load.answer_bytes,
    )
    await asyncio.sleep(1)
    gc.enable()
    assert all(caller.is_up for caller in load.callers), "a call was dropped"
    return Measurement(
        cpu_ms=1000 * (after[0] - before[0]) / call_seconds,
        heap_kb=(memory.rss - memory.shared) / 1024,
        p99_ms=1000 * statistics.quantiles(load.delays, n=100)[-1] if load.delays else None,
        frames_lost=len(load.left_at),
        heard=answer_bytes / 8000 / call_seconds,
        load_cpu=(after[1] - before[1]) / seconds,
        load_late_ms=1000 * statistics.quantiles(load.lateness, n=100)[-1],
    )


async def measure(plan):
    found, (first, *others) = {}, sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others)
    print(
        "| Relay | Calls | CPU ms a call-second | Added delay p99 | Frames lost | Answering "
        "| Load's CPU | Its lateness p99 |"
    )
    print("|---|---|---|---|---|---|---|---|")
    async with Load(ACCOUNT_SID, AUTH_TOKEN, API_KEY).serving() as load:
        for name, counts in plan.items():
            async with relay(name, load) as (url, process):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, [first])
                for calls in counts:
                    await load.grow_to(calls, url)
                    each = found[name, calls] = await measure_interval(load, process)
                    followed = (
                        ["", ""]
                        if each.p99_ms is None
                        else [f"{each.p99_ms:.1f} ms", each.frames_lost]
                    )
                    load_figures = [f"{each.load_cpu:.0%}", f"{each.load_late_ms:.1f} ms"]
                    cells = [
                        name,
                        calls,
                        f"{each.cpu_ms:.2f}",
                        *followed,
                        f"{each.heard:.0%}",
                        *load_figures,
                    ]
                    print("|", " | ".join(map(str, cells)), "|", flush=True)
                load.hang_up()
    return found


def judge(found):
    rows = {}
    for server, (of_plain, of_pipecat) in RATIOS.items():
        least, most = (found[server, calls] for calls in (PLAN[server][0], PLAN[server][-1]))
        more_calls = PLAN[server][-1] - PLAN[server][0]
        for name, value, target in (
            (
                "CPU ÷ the plain relay's, at 100 calls",
                found[server, 100].cpu_ms / found["plain", 100].cpu_ms,
                of_plain,
            ),
            (
                "CPU ÷ Pipecat's, at 25 calls",
                least.cpu_ms / found["pipecat", 25].cpu_ms,
                of_pipecat,
            ),
            ("CPU a call, at the most calls ÷ at 25", most.cpu_ms / least.cpu_ms, 1),
            ("Added delay p99 at the most calls, ms", most.p99_ms, 20),
            ("Share of the time unanswered there", 1 - most.heard, 0.55),
            ("The load's CPU there, in cores", most.load_cpu, 0.8),
            ("The load's lateness p99 there, ms", most.load_late_ms, 20),
            ("Frames lost there", most.frames_lost, 0),
            ("Memory a call, KB", (most.heap_kb - least.heap_kb) / more_calls, 400),
        ):
            rows.setdefault(name, []).append(
                f"{value:.3g} (≤ {target:g}){' MISSED' * (value > target)}"
            )
    print("\n| | Daphne | uvicorn |\n|---|---|---|")
    for name, cells in rows.items():
        print("|", " | ".join([name, *cells]), "|")
    return "MISSED" in str(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs=2, metavar=("RELAY", "CALLS"), help="one row, for profiling"
    )
    if only := parser.parse_args().only:
        uvloop.run(measure({only[0]: [int(only[1])]}))
    else:
        sys.exit(judge(uvloop.run(measure(PLAN))))
