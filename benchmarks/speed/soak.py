"""Measures whether a node grows over 35 minutes of long calls with faults, and of short calls."""

import asyncio
import statistics
import time
from collections import Counter
from contextlib import suppress

from benchmarks.rigs.bench import CROWD, Bench, main
from tests.end_to_end.product import part

MINUTES, WARM_UP_MINUTES, SHORT_CALLS = 35, 8, 10_000
RESET_SECONDS, DROP_SECONDS = 180, 240
IDLE_SECONDS = 25  # until ended calls have been let go of, and the next sample has been taken


class Soak(Bench):
    keeps_history = False

    async def run(self):
        await self.change_agent(reset_after_seconds=RESET_SECONDS)
        self.node, self.counts = part(self.product.child("web"), "calls"), Counter()
        await asyncio.gather(*(self.short_call() for _ in range(20)))
        before = await self.at_rest()
        self.ends_at = time.monotonic() + 60 * MINUTES
        heaps = []
        async with asyncio.TaskGroup() as calls:
            for number in range(CROWD):
                calls.create_task(self.long_call(number))
            calls.create_task(self.short_calls(calls))
            while time.monotonic() < self.ends_at:
                memory = self.node.memory_info()
                heaps.append((memory.rss - memory.shared) / 2**20)
                await asyncio.sleep(10)
        after = await self.at_rest()
        warm, last = (
            statistics.median(each) for each in (heaps[6 * WARM_UP_MINUTES :][:6], heaps[-6:])
        )
        print("Heap each 5 minutes, in MB:", ", ".join(f"{mb:.1f}" for mb in [*heaps[::30], last]))
        health = await self.product.api(f"/api/health?window={60 * MINUTES + 120}")
        print(dict(self.counts), health)
        print("| Measure | Runs | Median | Worst | Target | |\n|---|---|---|---|---|---|")
        self.report(
            f"Heap's growth from minute {WARM_UP_MINUTES}", [100 * (last / warm - 1)], 5, "%"
        )
        for name in before:
            self.report(
                f"{name}, at rest afterwards less before ({before[name]})",
                [after[name] - before[name]],
                0,
                "",
            )
        unanswered = 100 * self.counts["short, not yet greeted"] / SHORT_CALLS
        self.report("Short calls not greeted within their 2 s", [unanswered], 10, "%")
        assert health["session_resets"]
        assert health["recovered_outages"]
        self.report("Long calls that ended early", [self.counts["ended early"]], 0, "")

    async def at_rest(self):
        """Counts tasks and descriptors. Postgres' connections are left out, as their pool
        varies."""
        await asyncio.sleep(IDLE_SECONDS)
        tasks = await self.product.shell("print(Sample.objects.latest('as_of').tasks)")
        descriptors = []
        for _ in range(5):
            descriptors.append(self.node.num_fds() - len(self.node.net_connections("unix")))
            await asyncio.sleep(0.3)
        return {"Tasks": int(tasks), "Descriptors": min(descriptors)}

    async def long_call(self, number):
        await asyncio.sleep(number / 5)
        call = await self.twilio.call()
        while time.monotonic() < self.ends_at and not call.ended:
            await asyncio.sleep(self.random.uniform(4, 10))
            await call.say()
            if self.random.random() < 7 / DROP_SECONDS:
                with suppress(TimeoutError, LookupError):  # it is still recovering from the last
                    await self.drop(call)
        self.counts["ended early"] += call.ended
        await call.hang_up()

    async def drop(self, call):
        """Breaks the session, or rarely the stream, because a call can be resumed only 20 times."""
        session = await self.realtime.session_for(call, 30)
        fault = self.random.choice([session.abort] * 2 + [session.freeze] * 2 + [call.abort_stream])
        fault()
        self.counts[fault.__name__] += 1

    async def short_calls(self, calls):
        started_at = time.monotonic()
        for number in range(SHORT_CALLS):
            await asyncio.sleep(started_at + 60 * MINUTES * number / SHORT_CALLS - time.monotonic())
            calls.create_task(self.short_call())

    async def short_call(self):
        call = await self.twilio.call()
        await asyncio.sleep(2)
        await call.hang_up()
        self.counts["short, greeted" if call.answers_heard else "short, not yet greeted"] += 1


if __name__ == "__main__":
    main(Soak, __doc__)
