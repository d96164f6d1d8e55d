"""Offers nodes over twice the calls that they can carry, and times the audio of those they admit.

One core cannot generate twice the calls that another core carries. So the nodes share their core
with processes that only spin, at the same priority, as on a crowded host. `STEADYLINE_MAX_CALLS` is
out of the way. The load, Postgres and Celery share the other cores.
"""

import argparse
import asyncio
import gc
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from urllib.parse import urldefrag
from xml.etree import ElementTree

import aiohttp
import psutil
import uvloop
from picows import ws_connect

from benchmarks.rigs import usage
from benchmarks.rigs.load import Caller, Load
from benchmarks.speed.cost import make_way
from simulator import sign
from simulator.phone.stream import new_sid
from tests.end_to_end.product import ACCOUNT_SID, API_KEY, AUTH_TOKEN, Product, family, free_port

OFFERED, TARGET_MS = 400, 20
RAMP_SECONDS, BURST_SECONDS, MEASURE_SECONDS, REST_SECONDS = 20, 1, 8, 4
SPINNERS = 2
SPIN = "import time\nend = time.monotonic() + 170\nwhile time.monotonic() < end: pass"


class WaitingCaller(Caller):
    """A caller who may be refused. Their frames are timed from when they are greeted."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.is_greeted = False
        self.decided = asyncio.Event()

    def tick(self, now):
        super().tick(now)
        if self.is_up and not self.is_greeted:
            self.load.left_at.pop(self.load.frames, None)

    def on_ws_frame(self, transport, frame):
        super().on_ws_frame(transport, frame)
        if self.played_at and not self.is_greeted:
            self.is_greeted = True
            self.decided.set()

    def on_ws_disconnected(self, transport):
        super().on_ws_disconnected(transport)
        self.decided.set()


class Rush(Load):
    """Places calls as Twilio does behind a balancer that takes the nodes in turn."""

    def use_nodes(self, hosts):
        self.public_host = hosts[0]
        self._hosts = {"http": itertools.cycle(hosts), "ws": itertools.cycle(hosts)}

    async def offer(self, calls, seconds):
        """Returns how long each admitted caller waited for the greeting."""

        async def ring(number):
            await asyncio.sleep(number * seconds / calls)
            return await self._ring(http)

        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            waits = await asyncio.gather(*map(ring, range(calls)))
        return [each for each in waits if each is not None]

    async def _ring(self, http):
        """Follows the TwiML, asking for another stream whenever one is refused."""
        began_at, url = time.monotonic(), f"http://{self.public_host}/twilio/voice"
        form = {
            "CallSid": new_sid("CA"),
            "AccountSid": self.account_sid,
            "CallStatus": "in-progress",
            "From": "+12025550123",
            "To": "+12025550100",
        }
        for _ in range(10):
            signed = {"X-Twilio-Signature": sign(self.auth_token, url, form)}
            async with http.post(self._route(url), data=form, headers=signed) as response:
                verb = ElementTree.fromstring(await response.text())[0]
            if verb.tag not in ("Connect", "Redirect"):
                return None
            if verb.tag == "Connect" and await self._is_greeted_on(verb[0], form["CallSid"]):
                return time.monotonic() - began_at
            url = urldefrag(verb.get("action", verb.text)).url
        raise AssertionError("a caller was neither greeted nor turned away")

    async def _is_greeted_on(self, stream, sid):
        url, parameters = stream.get("url"), {p.get("name"): p.get("value") for p in stream}
        caller = WaitingCaller(self, sid, parameters, len(self.callers))
        self.callers.append(caller)
        signed = {"X-Twilio-Signature": sign(self.auth_token, url)}
        await ws_connect(
            lambda: caller, self._route(url), extra_headers=signed, websocket_handshake_timeout=30
        )
        await asyncio.wait_for(caller.decided.wait(), 30)
        return caller.is_greeted

    def _route(self, url):
        return url.replace(self.public_host, next(self._hosts[url.partition(":")[0]]), 1)


@contextmanager
def spinning(core):
    # Linux may share a core among sessions, so this process has its own, as each node does.
    with subprocess.Popen([sys.executable, "-c", SPIN], start_new_session=True) as process:
        try:
            os.sched_setaffinity(process.pid, [core])
            yield
        finally:
            process.kill()


@asynccontextmanager
async def deployment(load, nodes, spinners, core):
    """Yields the product and its nodes' processes, which share `core` with the spinners."""
    ports = [free_port() for _ in range(nodes)]
    load.use_nodes([f"127.0.0.1:{port}" for port in ports])
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        product = Product(
            Path(folder),
            OPENAI_API_KEY=API_KEY,
            TWILIO_AUTH_TOKEN=AUTH_TOKEN,
            STEADYLINE_REALTIME_URL=load.url,
            STEADYLINE_PUBLIC_URL=f"http://{load.public_host}",
            STEADYLINE_MAX_CALLS="10000",
        )
        product.options = {"start_new_session": True}
        try:
            await product.start("up", port=ports[0])
            make_way(product.child("worker"))
            more = [await product.start_node("daphne", port) for port in ports[1:]]
            mains = [product.child("web"), *(psutil.Process(node.pid) for node in more)]
            for main in mains:
                usage.pin(main, core)
            for _ in range(spinners):
                stack.enter_context(spinning(core))
            yield product, [each for main in mains for each in family(main)]
        finally:
            stack.close()
            await product.stop()


def p99_ms(seconds):
    return 1000 * statistics.quantiles(seconds, n=100)[-1]


async def rush(load, processes, name, seconds):
    """Prints one row of the table, and returns whether it met the target."""

    def cpu_seconds():
        return sum(sum(each.cpu_times()[:2]) for each in processes)

    await asyncio.sleep(REST_SECONDS)
    gc.disable()  # a collection would hold the load up
    load.begin_measuring()
    load.measuring = True
    waits = await load.offer(OFFERED, seconds)
    arriving, cpu_before = len(load.delays), cpu_seconds()
    await asyncio.sleep(MEASURE_SECONDS)
    load.measuring, cpu = False, (cpu_seconds() - cpu_before) / MEASURE_SECONDS
    await asyncio.sleep(1)
    gc.enable()
    dropped = len(waits) - sum(caller.is_up for caller in load.callers)
    lost, overall_ms = len(load.left_at), p99_ms(load.delays)
    is_met = overall_ms <= TARGET_MS and not lost and not dropped
    cells = [
        name,
        f"{len(waits)} of {OFFERED}" + (" (OVER HALF)" if 2 * len(waits) > OFFERED else ""),
        f"{overall_ms:.1f} ms" + ("" if is_met else " MISSED"),
        f"{p99_ms(load.delays[:arriving]):.1f} ms",
        f"{p99_ms(load.delays[arriving:]):.1f} ms",
        f"{lost}, {dropped}",
        f"{max(waits):.1f} s",
        f"{cpu:.0%}",
        f"{p99_ms(load.lateness):.1f} ms",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    load.hang_up()
    return is_met and 2 * len(waits) <= OFFERED


async def measure(node_counts, spinners):
    first, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others)
    print(
        f"| Arrival | Admitted | Added delay p99 (≤ {TARGET_MS} ms) | While calls arrive "
        "| Afterwards | Frames lost, calls dropped | Longest wait for a greeting "
        "| The nodes' CPU | The load's lateness p99 |"
    )
    print("|---" * 9 + "|")
    met = []
    async with Rush(ACCOUNT_SID, AUTH_TOKEN, API_KEY).serving() as load:
        for nodes in node_counts:
            async with deployment(load, nodes, spinners, first) as (product, processes):
                for seconds in (BURST_SECONDS, RAMP_SECONDS):
                    name = f"{nodes} node{'s' * (nodes > 1)}, {spinners} spinners, in {seconds} s"
                    met.append(await rush(load, processes, name, seconds))
                await product.api_until("/api/incidents", lambda of: "node_overloaded" in str(of))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, choices=(1, 2), help="only this many nodes")
    parser.add_argument(
        "--spinners", type=int, default=SPINNERS, help="how many processes spin on the nodes' core"
    )
    options = parser.parse_args()
    counts = [options.nodes] if options.nodes else [1, 2]
    sys.exit(not uvloop.run(measure(counts, options.spinners)))
