"""Whether people can disturb calls: with exports, logins, scrapes, an upload or open pages."""

import argparse
import asyncio
import gc
import json
import multiprocessing
import os
import platform
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import aiohttp
import psycopg
import uvloop

from benchmarks.rigs import visitors
from benchmarks.rigs.load import Load
from tests.end_to_end.product import ACCOUNT_SID, API_KEY, AUTH_TOKEN, Product, free_port

CALLS, STORED_CALLS, DAYS, AGENTS = 50, 50_000, 7, 40
WARM_UP_SECONDS = 5
TARGET_MS = 10
# A node may hold a turn for 0.25 s, to write it in a batch. A checkpoint is late after twice that.
LATE_SECONDS = 0.5
KINDS = {
    "exports": f"{visitors.EXPORTS} exports",
    "logins": f"{visitors.LOGINS} logins",
    "scrapes": f"{visitors.SCRAPES} scrapes",
    "upload": f"A {visitors.WAV_BYTES >> 20} MB upload",
    "viewers": f"{visitors.VIEWERS} viewers",
}
ROWS = {
    "nobody": ("Nobody", []),
    **{kind: (name, [kind]) for kind, name in KINDS.items()},
    "all": ("All at once", list(KINDS)),
}
COLUMNS = [
    "Beside",
    "For",
    "Frame delay p99",
    "Worst",
    "Frames lost",
    "Checkpoint, median",
    "Worst",
    "Late",
    "Requests that succeeded",
    "Overview, median",
    "Worst",
    "Load's lateness p99",
    "Target",
]
# Postgres delivers a notification when its transaction commits, which is when another node could
# first read the checkpoint. This one has the numbers of the checkpoint's turns.
ANNOUNCE_CHECKPOINTS = """
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_notify('checkpoints', string_agg(left(rest, 6), ','))
    FROM string_to_table(NEW.checkpoint, 'Timed turn ') rest;
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER INSERT OR UPDATE OF checkpoint ON bridge_callstate
    FOR EACH ROW EXECUTE FUNCTION announce();
LISTEN checkpoints
"""
AGENT_FIELDS = """
import json
from django.forms import model_to_dict
print(json.dumps({k: str(v) for k, v in model_to_dict(Agent.objects.get(id=1)).items() if v}))
"""


class TimedLoad(Load):
    """Numbers the callers' turns, and times each from its transcript to a stored checkpoint."""

    def __init__(self):
        super().__init__(ACCOUNT_SID, AUTH_TOKEN, API_KEY)
        self.behaviour.next_transcripts = self  # The model takes each turn's words by `popleft`.
        self.turns = 0

    def begin_measuring(self):
        super().begin_measuring()
        self.transcribed_at, self.checkpoint_delays = {}, []

    def popleft(self):
        self.turns += 1
        number = f"{self.turns:06}"
        if self.measuring:
            self.transcribed_at[number] = time.monotonic() + self.behaviour.transcribe_seconds
        return f"Timed turn {number}."

    async def watch_checkpoints(self, postgres):
        async for notice in postgres.notifies():
            for number in self.transcribed_at.keys() & notice.payload.split(","):
                self.checkpoint_delays.append(time.monotonic() - self.transcribed_at.pop(number))


def p99(values):
    return statistics.quantiles(values, n=100)[-1]


async def open_overviews(http, people):
    """Opens the overview each second until the people have left. Returns each time, or None."""
    times = []
    while not people.done():
        started_at = time.monotonic()
        try:
            async with http.get("/", allow_redirects=False) as response:
                is_whole = b'id="status"' in await response.read()
        except (aiohttp.ClientError, TimeoutError):
            is_whole = False
        times.append(time.monotonic() - started_at if is_whole else None)
        await asyncio.wait([people], timeout=1)
    return times


async def measure_row(name, load, http, people):
    """Prints a row of the table, and returns whether it meets the target."""
    gc.disable()  # A collection would hold the load up.
    load.begin_measuring()
    load.measuring, started_at = True, time.monotonic()
    overviews = await open_overviews(http, people)
    load.measuring, seconds = False, time.monotonic() - started_at
    await asyncio.sleep(1.5)  # for the last frames and checkpoints
    gc.enable()

    opened = [each for each in overviews if each is not None]
    succeeded, failures = people.result()
    failures.update(["overview"] * (len(overviews) - len(opened)))
    stored, missing = load.checkpoint_delays, len(load.transcribed_at)
    late = missing + sum(each > LATE_SECONDS for each in stored)
    dropped = sum(not caller.is_up for caller in load.callers)
    frames_are_on_time = 1000 * p99(load.delays) <= TARGET_MS and not load.left_at
    is_met = frames_are_on_time and not (late or failures or dropped)
    cells = [
        name,
        f"{seconds:.0f} s",
        *(f"{1000 * of(load.delays):.1f} ms" for of in (p99, max)),
        len(load.left_at),
        *(f"{of(stored):.2f} s" if stored else "" for of in (statistics.median, max)),
        f"{late} of {len(stored) + missing}",
        f"{succeeded + len(opened)} of {succeeded + len(opened) + failures.total()}",
        *(f"{of(opened):.2f} s" if opened else "" for of in (statistics.median, max)),
        f"{1000 * p99(load.lateness):.1f} ms",
        "met" if is_met else "MISSED",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    for reason, count in (+failures).items():
        print(f"    {count} failed: {reason}")
    if dropped:
        print(f"    {dropped} calls have been dropped")
    return is_met


async def measure_rows(rows, product, load, process):
    await product.fill(STORED_CALLS, DAYS, AGENTS)
    agent_fields = json.loads((await product.shell(AGENT_FIELDS)).splitlines()[-1])
    cookie = await visitors.log_in(product.url)
    crowd = visitors.Visitors(product.url, cookie, STORED_CALLS, agent_fields)
    database_url = json.loads((product.home / "running.json").read_text())["database_url"]
    async with (
        await psycopg.AsyncConnection.connect(database_url, autocommit=True) as postgres,
        visitors.browser(product.url, cookie) as http,
    ):
        await postgres.execute("CHECKPOINT")  # Otherwise the disk would still be taking the fill.
        await postgres.execute(ANNOUNCE_CHECKPOINTS)
        watching = asyncio.create_task(load.watch_checkpoints(postgres))
        try:
            await load.grow_to(CALLS, product.url)
            assert len(load.callers) == CALLS, "the node turned calls away"
            await asyncio.sleep(WARM_UP_SECONDS)
            print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
            met = []
            for name, kinds in map(ROWS.get, rows):
                people = asyncio.wrap_future(process.submit(crowd.visit, kinds))
                met.append(await measure_row(name, load, http, people))
            return all(met)
        finally:
            watching.cancel()
            load.hang_up()


async def measure(server, rows):
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    print(f"{server}, Python {platform.python_version()}, {cores}, {CALLS} calls\n")
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawning) as process:
        process.submit(visitors.make_way).result()
        async with TimedLoad().serving() as load:
            keys = {"OPENAI_API_KEY": API_KEY, "TWILIO_AUTH_TOKEN": AUTH_TOKEN}
            product = Product(Path(folder), STEADYLINE_REALTIME_URL=load.url, **keys)
            try:
                await product.start("up", f"--server={server}", port=free_port())
                return await measure_rows(rows, product, load, process)
            finally:
                await product.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", choices=["daphne", "uvicorn"], default="daphne")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    options = parser.parse_args()
    sys.exit(not uvloop.run(measure(options.server, options.rows)))
