"""Upgrades a state folder of the last release as the changelog says, while calls go on.

The last release comes from git's history. It makes the folder, with calls, incidents, users,
prompts and a spool. A link then points `up` to this checkout, as installing a package would.
"""

import argparse
import asyncio
import json
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import aiohttp
import psycopg

from benchmarks.rigs.tables import print_head, print_row
from benchmarks.upgrade import locks, programs, stored
from simulator import Answer, Realtime, Receiver, Twilio, until
from steadyline import variable_names
from tests.end_to_end.product import (
    ACCOUNT_SID,
    API_KEY,
    AUTH_TOKEN,
    CHECKOUT,
    LAST_RELEASE,
    PASSWORD,
    Product,
    free_port,
    simulator_variables,
    unpack_last_release,
)
from tests.end_to_end.test_services import away, one_turn

LIVE_CALLS = 3
LONGEST_WAIT_SECONDS = 2.0
MOST_ROWS_READ = 5000  # of one table, by a migration that has locked it against writes
PATIENCE_SECONDS = 3600

# What a running deployment or a migration is meant to change. Any other difference is a miss.
EXPLAINED = {
    "bridge_callstate": "an ended call's shared state expires",
    "monitoring_routine": "periodic tasks note when they ran",
    "monitoring_staleperiod": "the worker sums stale periods again",
    "monitoring_total.value": "counters count the new calls",
}

FILL = """
from benchmarks import history
from django.contrib.auth.models import Group
from django.utils import timezone
history.fill({calls}, {days}, timezone.now())
for name in ("viewer", "operator", "admin"):
    user = User.objects.create_user(f"an {{name}}", password={password!r}, is_staff=True)
    user.groups.set(Group.objects.filter(name__in=[name, "transcripts"]))
Agent.objects.update(idle_after_seconds=600)
agent = Agent.objects.get(name="Clinic")
agent.tools.create(name="book", description="Books.", url="http://127.0.0.1:9/?key=k", secret="s")
for kind in ("hold", "apology"):
    agent.prompts.create(kind=kind, audio=bytes(range(256)) * 50, digest=kind, pending=False)
PhoneNumber.objects.create(agent=agent, number="+12025550142")
Rule.objects.filter(key="heap").update(record_threshold=1, ops_threshold=2, oncall_threshold=3)
Rule.objects.update(repeat_minutes=0)
Incident.objects.filter(latest="").update(latest="Resolved.")  # as an evaluation would set it
"""
WAIT_FOR_ROLL_UPS = """
import time
from django.utils import timezone
from monitoring.figures import rollups
while not rollups.is_up_to_date(timezone.now()):
    time.sleep(2)
"""
SOME_CALLS = """
    SELECT DISTINCT ON (outcome, cause, agent_name) id FROM monitoring_call
    WHERE ended_at > now() - interval '3 days' ORDER BY outcome, cause, agent_name, id
"""
SOME_INCIDENTS = (
    "SELECT id FROM alerts_incident WHERE resolved_at IS NOT NULL ORDER BY opened_at DESC LIMIT 50"
)


class Upgrade:
    def __init__(self, product, twilio, realtime, receiver, http, token):
        self.product, self.twilio, self.realtime = product, twilio, realtime
        self.receiver, self.http, self.token = receiver, http, token
        self.missed = False
        self.began = time.monotonic()

    def report(self, name, result, faults=()):
        faults = list(faults)
        self.missed |= bool(faults)
        verdict = f"MISSED ({len(faults)}): {'; '.join(map(str, faults[:40]))}" if faults else "ok"
        print_row(f"{time.monotonic() - self.began:.0f} s", name, result, verdict)

    @property
    def url(self):
        return json.loads((self.product.home / "running.json").read_text())["database_url"]

    async def query(self, function, *arguments):
        def run():
            with psycopg.connect(self.url, autocommit=True) as database:
                return function(database, *arguments)

        return await asyncio.to_thread(run)

    async def fetch(self, sql, *parameters):
        return await self.query(lambda database: database.execute(sql, parameters).fetchall())

    async def command(self, *arguments, **env):
        status, output = await self.product.run(*arguments, **env)
        assert status == 0, output

    async def talked(self):
        call = await self.twilio.call()
        await call.wait_answers(1, 60)
        await call.wait_quiet()
        await one_turn(call)
        return call

    async def run(self, calls, install):
        manual = "".join(
            page.read_text() for page in self.product.folder.glob("released/docs/*.md")
        )
        await self.make_history(calls)
        spooled, spool = await self.make_spool()
        await programs.log_in(self.http, "an operator")
        sids = [sid for (sid,) in await self.fetch(SOME_CALLS)]
        incident_ids = [number for (number,) in await self.fetch(SOME_INCIDENTS)]
        ask = partial(programs.answers, self.http, self.token, sids, incident_ids)
        values, shapes = await ask()
        names = await programs.documented_names(self.product, manual)
        self.tables = await self.query(stored.tables)
        self.before = await self.query(stored.checksums, self.tables, self.settled)
        await self.command("backup", "old.dump")
        [(count,)] = await self.fetch("SELECT count(*) FROM monitoring_call")
        self.report(f"A state folder of {LAST_RELEASE}", f"{count:,} calls")

        await self.upgrade_under_calls(install)
        await self.check_spool(spooled, spool)
        began = time.monotonic()
        await self.product.shell(WAIT_FOR_ROLL_UPS)
        self.report("The worker has summed the calls again", f"{time.monotonic() - began:.0f} s")
        await self.check_stored("Stored values")
        await self.recover_once()
        self.check_answers(sids, values, shapes, *await ask())
        gone = names - await programs.documented_names(self.product, manual)
        gone |= programs.variables(manual) - variable_names.KNOWN
        count = len(names | programs.variables(manual))
        self.report("Commands, options, variables, the simulator", f"{count} names", sorted(gone))
        await self.check_page()
        await self.product.stop()
        await self.check_backup()

    async def make_history(self, calls):
        days = min(28, max(4, calls // 30_000))  # Nothing is old enough to expire.
        await self.product.shell(FILL.format(calls=calls, days=days, password=PASSWORD))
        await until(self.pages, 600, "a page about the heap")
        await self.recover_once()
        [(self.settled,)] = await self.fetch("SELECT now()")

    async def recover_once(self):
        """Places a call with an outage. A gauge has no sample without one in the last 300 s."""
        call = await self.talked()
        await (await self.realtime.session_for(call)).close(1011)
        await one_turn(call)
        await call.hang_up()
        await self.product.api_until(f"/api/calls/{call.sid}", lambda body: body["ended_at"])
        await asyncio.sleep(8)  # for Twilio's last callback, and for an evaluation

    def pages(self):
        return [each for each in self.receiver.messages("oncall") if each["rule"] == "heap"]

    async def make_spool(self):
        """Returns a call that Postgres missed, and its files, which are kept from the old node."""
        spool = {}
        with away(self.product, "stopped"):
            call = await self.talked()
            await call.hang_up()
            await asyncio.sleep(8)
            for path in (self.product.home / "spool").glob("*.json"):
                spool[path] = path.read_bytes()
                path.unlink()
        await self.product.api_until("/api/health", bool, 120)
        await until(lambda: self.product.child("(redis|valkey)-server"), 60, "Redis")
        return call, spool

    async def upgrade_under_calls(self, install):
        """Some calls last throughout, and beside them one short call follows another."""

        async def keep_talking(call):
            while not is_over:
                await one_turn(call)
                await asyncio.sleep(3)
            await one_turn(call)
            await call.hang_up()

        async def keep_calling():
            while not is_over:
                calls.append(call := await self.talked())
                await call.hang_up()
                await asyncio.sleep(1)

        is_over = False
        lasting = [await self.talked() for _ in range(LIVE_CALLS)]
        calls, logged = [*lasting], len(self.product.output)
        callers = asyncio.gather(keep_calling(), *map(keep_talking, lasting))
        install()
        await self.migrate()
        self.product.process.send_signal(signal.SIGHUP)
        await until(
            lambda: callers.done() or all(call.streams > 1 for call in lasting), 300, "handovers"
        )
        is_over = True
        await callers
        faults = []
        for call in calls:
            path = f"/api/calls/{call.sid}"
            record = await self.product.api_until(path, lambda body: body["ended_at"], 120)
            if record["outcome"] != "completed" or call.errors:
                faults.append((record["outcome"], record["cause"], call.errors))
        self.report("Live calls", f"{len(calls)}, of which {LIVE_CALLS} last throughout", faults)
        errors = [line for line in self.product.output[logged:].splitlines() if "Traceback" in line]
        self.report("Tracebacks in the log", len(errors), [line[-400:] for line in errors])

    async def migrate(self):
        began = time.monotonic()
        with locks.watching(self.url, self.tables) as seen:
            await self.command("migrate")
        self.report("`migrate`", f"{time.monotonic() - began:.0f} s")
        waits = [
            (seconds, f"{seconds:.2f} s, on {table} after {migration}")
            for seconds, table, migration in sorted(seen.waits, reverse=True)
        ]
        too_long = [words for seconds, words in waits if seconds > LONGEST_WAIT_SECONDS]
        self.report(f"The longest wait of {seen.writes:,} writes", waits[0][1], too_long)
        reads = [
            (rows, f"{rows:,} of {table}, in {migration}")
            for (migration, table), rows in seen.read_while_locked.most_common()
        ]
        too_many = [words for rows, words in reads if rows > MOST_ROWS_READ]
        self.report(f"Most rows read under one of {len(reads)} locks", reads[0][1], too_many)
        # A table of settings may be rewritten, because it is small.
        large = stored.GROUPED.keys() & seen.rewritten
        self.report("Tables rewritten", ", ".join(seen.rewritten) or "none", large)

    async def check_spool(self, call, spool):
        for path, content in spool.items():
            (draft := self.product.folder / path.name).write_bytes(content)
            draft.rename(path)
        await until(lambda: not any(path.exists() for path in spool), 120, "the spool's replay")
        record = await self.product.api(f"/api/calls/{call.sid}")
        turns = await self.fetch("SELECT FROM monitoring_turn WHERE call_id = %s", call.sid)
        found = record["outcome"], len(turns)
        self.report("The old spool", f"{len(spool)} files", [found] * (found != ("completed", 3)))

    async def check_stored(self, name):
        after = await self.query(stored.checksums, self.tables, self.settled)
        explained, faults = set(), []
        for place, rows in sorted(stored.differences(self.before, after).items()):
            table = place.partition(".")[0]
            if reason := EXPLAINED.get(place) or EXPLAINED.get(table):
                explained.add(f"{table}: {reason}")
            elif (place, len(rows)) == ("alerts_rule.repeat_minutes", 1):
                explained.add(f"{table}: monitoring_down now repeats")
            else:
                faults.append(f"{place} in {len(rows)}, such as {rows[:3]}")
        columns = sum(len(columns) for columns, _ in self.tables.values())
        self.report(name, "; ".join([f"{columns} columns", *sorted(explained)]), faults)

    def check_answers(self, sids, values, shapes, new_values, new_shapes):
        self.report(
            "The API, under the old login and token",
            f"{len(sids)} calls, {len(values['incidents'])} incidents, "
            f"{len(shapes['metrics'])} series, {len(values['counters'])} counters' values",
            [
                *programs.broken(values, new_values),
                *programs.broken(shapes, new_shapes, only_keys=True),
            ],
        )

    async def check_page(self):
        """The old release paged. This one must not page again, and must send the all-clear."""
        page, faults = self.pages()[0], []
        for name in ("url", "runbook_url", "acknowledge_url"):
            async with self.http.get(page[name].removeprefix(self.product.url)) as answer:
                faults += [f"{name} gives {answer.status}"] * (answer.status != 200)
        await self.product.shell("Rule.objects.filter(key='heap').update(enabled=False)")
        await until(lambda: self.pages()[-1]["state"] == "resolved", 120, "the all-clear")
        same = {key: page[key] for key in ("incident", "rule", "title", "dedup_key", "url")}
        faults += programs.broken(same, self.pages()[-1])
        faults += programs.broken(page, self.pages()[-1], only_keys=True)
        faults += [f"{len(self.pages())} messages"] * (len(self.pages()) != 2)
        self.report("A page that is open throughout", f"{len(page)} keys", faults)

    async def check_backup(self):
        self.product.home = self.product.folder / "restored"
        self.product.env["STEADYLINE_HOME"] = str(self.product.home)
        await self.command("restore", "old.dump")
        await self.product.start("up")
        await self.check_stored("The old backup, restored and migrated")


async def measure(folder, calls):
    installed = folder / "installed"
    installed.symlink_to(unpack_last_release(folder / "released"))

    def install():
        (link := folder / "link").symlink_to(CHECKOUT)
        link.replace(installed)

    url = f"http://127.0.0.1:{(port := free_port())}"
    async with (
        Realtime(API_KEY, default_answer=Answer(0.5), keep_history=False) as realtime,
        Twilio(ACCOUNT_SID, AUTH_TOKEN, url) as twilio,
        Receiver() as receiver,
        aiohttp.ClientSession(url, cookie_jar=aiohttp.CookieJar(unsafe=True)) as http,
        programs.with_token(url) as token,
    ):
        product = Product(
            folder,
            PYTHONPATH=str(installed),
            **simulator_variables(realtime, twilio, url),
            STEADYLINE_ONCALL_WEBHOOK=receiver.url("oncall"),
            STEADYLINE_DRAIN_SECONDS="2",
        )
        product.patience_seconds = PATIENCE_SECONDS
        upgrade = Upgrade(product, twilio, realtime, receiver, http, token)
        print_head("After", "Check", "Result", "Verdict")
        try:
            await product.start("up", port=port)
            await upgrade.run(calls, install)
        except BaseException:
            print(product.output[-6000:], file=sys.stderr)
            raise
        finally:
            await product.stop()
    return upgrade.missed


parser = argparse.ArgumentParser("python -m benchmarks upgrade", description=__doc__)
parser.add_argument("--calls", type=int, default=1_000_000, help="how many are stored")
calls = parser.parse_args().calls
if calls < 1000:
    parser.error("--calls must be at least 1000")
with tempfile.TemporaryDirectory() as folder:
    sys.exit(asyncio.run(measure(Path(folder), calls)))
