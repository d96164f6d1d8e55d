"""What a node spends on records, checkpoints and polls, without any socket of a call.

The real parts run in this process, on a Postgres and a Redis of their own. Every call repeats what
the core emitted for one turn, once in 6 s, three minutes into a conversation. While there are calls
the event loop wakes each millisecond, as it would for audio, and notes how late it is.
"""

import asyncio
import gc
import logging
import statistics
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import uvloop

from benchmarks.rigs.database import database
from bridge.call import commands, events
from bridge.records import CallRecord, Leg, OutageRecord, Record, Result
from steadyline.home import Home
from steadyline.launcher import redis, sockets
from steadyline.launcher.supervisor import Supervisor
from tests.bridge.call.rig import PROFILE, Rig

TURN_SECONDS, EARLIER_TURNS, MEASURE_SECONDS = 6, 30, 12
CALLS, DROPPED = (50, 400), 300
# CPU ms a second with no calls, and CPU ms that each call-second may add.
FIXED_MS, CALL_SECOND_MS = 6, 0.1


def one_turn():
    """Returns the records and checkpoints of a turn, each with the time at which it is emitted."""
    rig = Rig.greeted()
    for _ in range(EARLIER_TURNS + 1):
        rig.log.clear()
        rig.caller_says("I would like a table for two at seven, please.")
        response, _ = rig.answer(3, "I have a table at seven. What name shall I put?", done=False)
        rig.provider(events.ResponseDone(response, usage=events.Usage(900, 800, 0, 30, 80, 60)))
        rig.wait(4.5)
    emitted = rig.sent(commands.Save | Record)
    return [(TURN_SECONDS * n / len(emitted), each) for n, each in enumerate(emitted)]


class Node:
    """A node's background work, joined as in the call process."""

    def __init__(self, folder, redis_url):
        from alerts.watchdog.watchdog import Watchdog
        from bridge.agents.cache import AgentCache
        from bridge.ownership.fence import Fence
        from bridge.ownership.peers import Announcement, Peers
        from bridge.ownership.store import OwnershipStore
        from bridge.runtime.rescue import Rescuer
        from monitoring.ingest.spool import Spool
        from monitoring.ingest.writer import Writer

        self.calls = {}
        self.writer, self.ownership = Writer(Spool(folder / "spool")), OwnershipStore("node")
        peers = Peers(lambda: Announcement("node", True, dict(self.calls)))
        for part in (self.writer, AgentCache(folder / "agents.json"), Watchdog(folder, "node")):
            part.start()
        jobs = (
            self._send_heartbeats(),
            Fence(self.calls, self.writer.record).run(),
            self.ownership.run(self.calls, lambda update: None),
            peers.run(redis_url, lambda announcement: None),
            Rescuer(self.ownership, None, peers, lambda sids: sids).run(lambda: True),
        )
        self.tasks = [asyncio.create_task(job) for job in jobs]

    async def _send_heartbeats(self):
        from monitoring.records import NodeRecord

        while True:
            beat = NodeRecord("node", time.time(), "node", 0, None, 0, 0, call_ids=[*self.calls])
            self.writer.record(beat)
            await asyncio.sleep(2)

    def emit(self, sid, emitted, urgent=False):
        from bridge.ownership.state import SharedState

        if isinstance(emitted, commands.Save):
            state = SharedState(sid, 1, time.time(), emitted.checkpoint, profile=PROFILE)
            self.ownership.put(state, urgent)
        else:
            self.writer.record(emitted)


def talk(sids, turn, seconds):
    """Returns what these calls emit in so many seconds, as (time, sid, what, urgent)."""
    script, now = [], time.time()
    for number, sid in enumerate(sids):
        for began_at in range(-TURN_SECONDS, seconds, TURN_SECONDS):
            for offset, each in turn:
                at = began_at + offset + TURN_SECONDS * number / len(sids)
                if isinstance(each, CallRecord):
                    each = replace(each, id=sid, as_of=now + at, started_at=now)
                elif isinstance(each, Record):
                    each = replace(each, id=f"{sid}/{now + at}", call_id=sid, as_of=now + at)
                if 0 <= at < seconds:
                    script.append((at, sid, each, False))
    return script


def drop(sids, turn):
    """Returns what these calls emit if all lose their sessions at once, and recover within 3 s."""
    script, now = [], time.time()
    save = next(each for _, each in turn if isinstance(each, commands.Save))
    for number, sid in enumerate(sids):
        opened = OutageRecord(sid, now + 1, sid, Leg.MODEL, "close_1011", "", now, now)
        closed = replace(opened, as_of=now + 2, ended_at=now + 2, result=Result.RECOVERED)
        for at, outage in (
            (1 + 0.1 * number / len(sids), opened),
            (2 + number / len(sids), closed),
        ):
            script += [(at, sid, outage, True), (at, sid, save, True)]
    return script


async def play(node, script):
    """Emits the script in time, and returns how late each wake-up of the event loop was."""
    script, lateness = sorted(script, key=lambda step: -step[0]), []
    gc.freeze()  # A real node holds no script.
    began_at = time.monotonic()
    while script:
        asleep_at = time.perf_counter()
        await asyncio.sleep(0.001)
        lateness.append(time.perf_counter() - asleep_at - 0.001)
        while script and script[-1][0] <= time.monotonic() - began_at:
            node.emit(*script.pop()[1:])
    return lateness


def cpu_seconds():
    """Returns the CPU time so far of each of our threads, and of all Postgres' processes."""
    used = {
        thread.name: time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
        for thread in threading.enumerate()
    }
    servers = [p for p in psutil.Process().children(recursive=True) if p.name() == "postgres"]
    nanoseconds = (Path(f"/proc/{p.pid}/schedstat").read_text().split()[0] for p in servers)
    return used | {"Postgres": sum(map(int, nanoseconds)) / 1e9}


async def measure(work):
    """Returns each thread's CPU ms a second during the work, and the work's lateness figures."""
    before, began_at = cpu_seconds(), time.monotonic()
    loop_before = time.thread_time()
    lateness = await work
    loop_seconds, seconds = time.thread_time() - loop_before, time.monotonic() - began_at
    used = {name: after - before.get(name, 0) for name, after in cpu_seconds().items()}
    # With calls, most of the loop's time is this benchmark's own.
    used["MainThread"] = 0 if lateness else loop_seconds
    return {name: 1000 * each / seconds for name, each in used.items()}, lateness


async def run(folder, redis_url):
    from steadyline.node import memory

    node, turn = Node(folder, redis_url), one_turn()
    memory.tune_interpreter()
    await asyncio.sleep(3)
    found = {"No calls": await measure(asyncio.sleep(MEASURE_SECONDS))}
    for count in CALLS:
        node.calls |= {f"CA{number:032}": 1 for number in range(count)}
        await play(node, talk(node.calls, turn, TURN_SECONDS))
        script = talk(node.calls, turn, MEASURE_SECONDS)
        found[f"{count} calls"] = await measure(play(node, script))
    script = talk(node.calls, turn, 4) + drop([*node.calls][:DROPPED], turn)
    found[f"{DROPPED} of them dropped"] = await measure(play(node, script))
    assert await node.ownership.commit(5)
    await asyncio.to_thread(node.writer.stop)
    assert not node.writer.dropped
    assert not any(task.done() for task in node.tasks)
    return found


def report(found):
    def row(name, cells):
        print("|", " | ".join([name, *cells]), "|")

    used = [each for each, _ in found.values()]
    totals = [sum(each.values()) - each["Postgres"] for each in used]
    row("CPU ms a second", found)
    row("---", ["---"] * len(found))
    for name in sorted(name for name in used[-1] if not name.startswith(("Postgres", "pool"))):
        row(name, [f"{each[name]:.2f}" if each.get(name) else "" for each in used])
    row("All of these", [f"{total:.1f}" for total in totals])
    row("Postgres", [f"{each['Postgres']:.1f}" for each in used])
    for name, figure in (("p99", lambda v: statistics.quantiles(v, n=100)[-1]), ("at most", max)):
        cells = [f"{1000 * figure(late):.1f} ms" if late else "" for _, late in found.values()]
        row(f"The loop's lateness, {name}", cells)
    fixed_ms, in_threads = totals[0], totals[0] - used[0]["MainThread"]
    checks = {"With no calls, ms a second": (fixed_ms, FIXED_MS)} | {
        f"Threads' ms a call-second, at {count}": ((total - in_threads) / count, CALL_SECOND_MS)
        for count, total in zip(CALLS, totals[1:], strict=False)
    }
    print()
    for name, (value, target) in checks.items():
        print(f"{name}: {value:.3g} (≤ {target:g}){' MISSED' * (value > target)}")
    return any(value > target for value, target in checks.values())


@contextmanager
def redis_server():
    with tempfile.TemporaryDirectory() as folder, Supervisor() as supervisor:
        home = Home(Path(folder))
        yield home.path, redis.start(home, sockets.make_folder(home, supervisor), supervisor)


if __name__ == "__main__":
    with database(), redis_server() as (folder, redis_url):
        from django.db import connection

        from common import db
        from steadyline.node.call_process import DATABASE_CONNECTIONS

        connection.close()
        db.use_pool(DATABASE_CONNECTIONS)
        missed = report(uvloop.run(run(folder, redis_url)))
        logging.disable()  # The node's threads outlive Postgres, and would complain.
    sys.exit(missed)
