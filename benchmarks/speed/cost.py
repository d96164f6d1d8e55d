"""What a call costs in CPU, memory and delay, beside a Node relay, a plain relay and Pipecat.

The relay under test has the first core to itself, and all its processes count. The load, Postgres
and Celery share the rest. Steadyline runs with its default settings, and is named by its server.

    ./run dev python -m benchmarks cost
    ./run dev python -m benchmarks cost --only node,daphne 50,100 --tls --seconds 20
"""

import argparse
import asyncio
import gc
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvloop

from benchmarks import peers
from benchmarks.rigs import usage
from benchmarks.rigs.load import Load
from benchmarks.rigs.tables import print_head, print_row
from simulator import ulaw, until
from tests.certificates import self_signed
from tests.end_to_end.product import ACCOUNT_SID, API_KEY, AUTH_TOKEN, Product, family, free_port

SERVERS = ("daphne", "uvicorn")
CALL_GAP_SECONDS, WARM_UP_SECONDS, MEASURE_SECONDS = 0.02, 2, 5
# A frame that has not arrived this long after a measurement is lost.
LOST_SECONDS = 1
COMPARED, FEW_CALLS, MOST_CALLS = (50, 100, 250), 25, 400
# Each entry starts a relay, with or without TLS to the provider, and measures it at these numbers
# of calls. Node and Steadyline are each measured twice, at different times.
PLAN = (
    ("node", False, COMPARED),
    ("daphne", False, (FEW_CALLS, *COMPARED, *COMPARED, MOST_CALLS)),
    ("node", False, (*COMPARED, MOST_CALLS)),
    ("plain", False, COMPARED),
    ("node", True, COMPARED),
    ("daphne", True, COMPARED * 2),
    ("node", True, COMPARED),
    ("uvicorn", False, (100,)),
    ("pipecat", False, (FEW_CALLS,)),
)
# Of Node's CPU: the most that passes, and what we aim for.
TARGET, GOAL = 1.0, 0.7
LATE_MS = 20
# Above this share of a core, the delay would be the load's own. `MOST_CALLS` then falls by a step.
LOAD_CPU, STEP_CALLS = 0.85, 50
COLUMNS = (
    "Relay",
    "Calls",
    "Turned away",
    "Dropped",
    "CPU ms a call-second",
    "Added delay p99",
    "Frames lost",
    "Answers' delay p99",
    "Answering",
    "Load's CPU",
    "Its lateness p99",
)


@dataclass
class Measurement:
    offered: int
    turned_away: int
    dropped: int
    call_seconds: float
    cpu: usage.Cpu
    memory_kb: float
    # The delays are None where audio is transcoded, and so cannot be followed.
    p99_ms: float | None
    answer_p99_ms: float | None
    frames_lost: int
    heard: float  # the share of the time in which callers heard an answer
    load_cpu: float
    load_late_ms: float

    @property
    def cpu_ms(self):
        return 1000 * self.cpu.total / self.call_seconds

    @property
    def carried_all(self):
        """Whether the relay did all its work. If not, its CPU is not the cost of these calls."""
        lost = self.frames_lost if self.p99_ms is not None else 0
        return not (self.turned_away or self.dropped or lost)

    @property
    def load_kept_up(self):
        return self.load_cpu <= LOAD_CPU and self.load_late_ms <= LATE_MS

    def cells(self):
        followed = self.p99_ms is not None
        return [
            self.offered,
            self.turned_away,
            self.dropped,
            f"{self.cpu_ms:.2f}",
            milliseconds(self.p99_ms),
            self.frames_lost if followed else "",
            milliseconds(self.answer_p99_ms),
            f"{self.heard:.0%}",
            f"{self.load_cpu:.0%}",
            milliseconds(self.load_late_ms),
        ]


def milliseconds(value):
    return "" if value is None else f"{value:.1f} ms"


def p99_ms(seconds):
    return 1000 * statistics.quantiles(seconds, n=100)[-1] if len(seconds) > 1 else None


@asynccontextmanager
async def loaded(name, tls, env):
    """Starts a relay and a load for it. Yields the load, the relay's URL and its main process."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, context = Path(temporary), None
        if tls:
            key, certificate = self_signed(folder)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
            env = env | dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(certificate))
        async with Load(ACCOUNT_SID, AUTH_TOKEN, API_KEY).serving(context) as load:
            port = free_port()
            async with relay(name, port, load.url, folder, env) as process:
                try:
                    yield load, f"http://127.0.0.1:{port}", process
                finally:
                    load.hang_up()


@asynccontextmanager
async def relay(name, port, provider, folder, env):
    if name not in SERVERS:
        async with peers.running(name, port, provider, API_KEY, subprocess.DEVNULL, **env) as peer:
            yield psutil.Process(peer.pid)
        return
    keys = {"OPENAI_API_KEY": API_KEY, "TWILIO_AUTH_TOKEN": AUTH_TOKEN}
    # The account switches the scans for rescues on. Its API is never needed, and leads nowhere.
    keys |= {"TWILIO_ACCOUNT_SID": ACCOUNT_SID, "STEADYLINE_TWILIO_API_URL": "http://127.0.0.1:0"}
    product = Product(folder, STEADYLINE_REALTIME_URL=provider, **keys, **env)
    try:
        await product.start("up", f"--server={name}", port=port)
        make_way(product.child("worker"))
        yield product.child("web")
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


async def measure_at(calls, load, url, process, seconds):
    """Brings the load to this many calls, and measures the relay once they have settled."""
    load.callers, load.turned_away = [caller for caller in load.callers if caller.is_up], 0
    load.hang_up(keep=calls)
    await load.grow_to(calls, url, CALL_GAP_SECONDS)
    members = family(process)
    await asyncio.sleep(WARM_UP_SECONDS)
    gc.disable()  # a collection would hold the load up
    before, load_before = usage.Cpu.of(members), time.process_time()
    load.begin_measuring()
    load.measuring, started_at, first_frame = True, time.monotonic(), load.frames
    await asyncio.sleep(seconds)
    load.measuring, seconds = False, time.monotonic() - started_at
    cpu, load_cpu = usage.Cpu.of(members) - before, time.process_time() - load_before
    call_seconds = (load.frames - first_frame) * ulaw.FRAME_SECONDS
    answer_seconds = load.answer_bytes / ulaw.RATE
    if not call_seconds:
        raise RuntimeError(f"The relay carried none of {calls} calls.")
    with suppress(TimeoutError):
        await until(lambda: not load.left_at, LOST_SECONDS)
    gc.enable()
    return Measurement(
        offered=calls,
        turned_away=load.turned_away,
        dropped=sum(not caller.is_up for caller in load.callers),
        call_seconds=call_seconds,
        cpu=cpu,
        p99_ms=p99_ms(load.delays),
        answer_p99_ms=p99_ms(load.answer_delays),
        frames_lost=len(load.left_at),
        heard=answer_seconds / call_seconds,
        load_cpu=load_cpu / seconds,
        load_late_ms=p99_ms(load.lateness),
        memory_kb=usage.memory_kb(process),
    )


async def measure(plan, seconds, env, profiling):
    """Returns the lists of measurements by relay, TLS and the number of calls in the plan."""
    found, (first, *others) = defaultdict(list), sorted(os.sched_getaffinity(0))
    peers.install(*(name for name, _, _ in plan if name not in SERVERS))
    print_head(*COLUMNS)
    for name, tls, counts in plan:
        os.sched_setaffinity(0, others)
        async with loaded(name, tls, env) as (load, url, process):
            usage.pin(process, first)
            if profiling:
                members = (f"{each.name()} {each.pid}" for each in family(process))
                print("Processes:", ", ".join(members), flush=True)
            for planned in counts:
                may_fall = planned == MOST_CALLS and not profiling
                for calls in range(planned, COMPARED[-1], -STEP_CALLS) if may_fall else [planned]:
                    each = await measure_at(calls, load, url, process, seconds)
                    print_row(name + ", TLS" * tls, *each.cells())
                    if each.load_kept_up:
                        break
                found[name, tls, planned].append(each)
                if profiling:
                    lines = await asyncio.to_thread(list, each.cpu.split(each.call_seconds))
                    print(*(f"    {line}" for line in lines), sep="\n", flush=True)
    return dict(found)


def least_cpu_ms(measurements):
    """Takes the lower of the repeats, because a busy host only ever adds to the CPU time."""
    return min(each.cpu_ms for each in measurements)


def judge_cpu(found):
    """Prints Steadyline's CPU beside its peers'. Returns whether it missed a target."""
    missed = False
    print_head(
        "Steadyline",
        "Calls",
        "CPU ms a call-second",
        "Node's",
        f"÷ Node's (≤ {TARGET})",
        f"To reach {GOAL}",
        "÷ the plain relay's",
    )
    for (name, tls, calls), ours in found.items():
        if name not in SERVERS or calls not in COMPARED:
            continue
        node, plain = found["node", tls, calls], found.get(("plain", tls, calls))
        cpu_ms, node_ms = least_cpu_ms(ours), least_cpu_ms(node)
        ratio, of_plain = cpu_ms / node_ms, ""
        if not all(each.carried_all for each in ours):
            verdict = " MISSED: calls or frames were lost"
        elif not all(each.carried_all for each in node):
            verdict = " MISSED: no comparison, because Node lost calls or frames"
        else:
            verdict = " MISSED" * (ratio > TARGET)
        if plain:
            kept_up = all(each.carried_all for each in plain)
            of_plain = f"{cpu_ms / least_cpu_ms(plain):.2f}" if kept_up else "it fell behind"
        missed |= bool(verdict)
        print_row(
            name + ", TLS" * tls,
            calls,
            f"{cpu_ms:.2f}",
            f"{node_ms:.2f}",
            f"{ratio:.2f}{verdict}",
            f"{1 - GOAL / ratio:.0%} less" if ratio > GOAL else "reached",
            of_plain,
        )
    return missed


def judge_the_rest(found):
    """Prints the targets other than CPU beside Node's. Returns whether one was missed."""
    few, many, most = (found["daphne", False, n][0] for n in (FEW_CALLS, COMPARED[-1], MOST_CALLS))
    refused = most.turned_away + most.dropped
    there = f"at {most.offered - refused} calls"
    rows = (
        ("CPU ÷ Pipecat's", few.cpu_ms / found["pipecat", False, FEW_CALLS][0].cpu_ms, 0.2),
        (f"CPU a call, at {many.offered} calls ÷ at {few.offered}", many.cpu_ms / few.cpu_ms, 1),
        ("Memory a call, KB", (many.memory_kb - few.memory_kb) / (many.offered - few.offered), 400),
        (f"Calls turned away or dropped, of {most.offered}", refused, 0),
        (f"Added delay p99 {there}, ms", most.p99_ms or float("inf"), LATE_MS),
        (f"Frames lost {there}", most.frames_lost, 0),
        (f"Share of the time unanswered {there}", 1 - most.heard, 0.55),
        (f"The load's CPU {there}, in cores", most.load_cpu, LOAD_CPU),
        (f"The load's lateness p99 {there}, ms", most.load_late_ms, LATE_MS),
    )
    print_head("Steadyline, daphne", "Measured", "Target")
    for title, value, target in rows:
        print_row(title, f"{value:.4g}", f"≤ {target:g}{' MISSED' * (value > target)}")
    print(
        f"\nThe load offered {most.offered} calls, and the node carried {most.offered - refused}."
    )
    if most.offered < MOST_CALLS:
        print(f"The load itself could not keep {MOST_CALLS} calls on time.")
    return any(value > target for _, value, target in rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    relays = [*SERVERS, *peers.COMMANDS]
    parser.add_argument(
        "--only",
        nargs=2,
        metavar=("RELAYS", "CALLS"),
        help="for profiling: measure these, with commas between, and split the CPU by thread. "
        f"The relays are {', '.join(relays)}",
    )
    parser.add_argument("--tls", action="store_true", help="with --only: TLS to the provider")
    parser.add_argument("--seconds", type=float, default=MEASURE_SECONDS, help="of each row")
    parser.add_argument(
        "--env", action="append", default=[], metavar="NAME=VALUE", help="with --only: a setting"
    )
    options = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this needs two cores: one for the relay, and one for the load.")
    if not options.only:
        if options.tls or options.env:
            parser.error("--tls and --env need --only.")
        found = uvloop.run(measure(PLAN, options.seconds, {}, profiling=False))
        sys.exit(judge_cpu(found) | judge_the_rest(found))
    names, counts = (each.split(",") for each in options.only)
    if not set(names) <= set(relays) or not all(n.isdigit() and int(n) for n in counts):
        parser.error(f"--only takes relays from {', '.join(relays)}, and then numbers of calls.")
    plan = [(name, options.tls, [int(n) for n in counts]) for name in names]
    env = dict(each.partition("=")[::2] for each in options.env)
    uvloop.run(measure(plan, options.seconds, env, profiling=True))


if __name__ == "__main__":
    main()
