"""How soon on-call's receiver hears of a breach, through real calls and real Celery."""

import asyncio
import statistics
import time

from benchmarks.rigs.bench import Bench, main
from simulator import Answer, Restaurant, until

BREACHES = 20
FAILURES_TO_PAGE = 6
# The good runs before each failure of the tool. After many, only the rule's streak can page.
GOOD_RUNS = (0, 0, 0, 0, 0, 100, 100, 100, 100, 100)
CALLS_AT_ONCE = 20
RESOLVE = """
from alerts.incidents import actions
from django.utils import timezone
for incident in Incident.objects.filter(resolved_at=None):
    actions.resolve(incident, "benchmark", timezone.now())
"""


class Paging(Bench):
    async def run(self):
        print("| Measure | Runs | Median | Worst | Target | |\n|---|---|---|---|---|---|")
        await self.product.shell(
            "Rule.objects.filter(key='disconnect_rate').update(oncall_minimum=1)"
        )
        waits = [await self.breach() for _ in range(BREACHES)]
        self.report("From a breach to on-call's receiver", waits, 10)
        print(f"p95: {statistics.quantiles(waits, n=20, method='inclusive')[-1]:.3g} s")
        await self.tool_failures()
        self.report(
            "From a provider's outage to the page, with no calls", [await self.outage()], 75
        )

    async def breach(self):
        call, session = await self.greeted()
        await asyncio.sleep(5 * self.random.random())  # anywhere between two evaluations
        wait_seconds = await self.paged_after(session.close(1011))
        await call.hang_up()
        await self.resolve()
        return wait_seconds

    async def resolve(self):
        heard = len(self.receiver.messages("oncall"))
        await self.product.shell(RESOLVE)
        await until(lambda: len(self.receiver.messages("oncall")) > heard, 20)

    async def tool_failures(self):
        async with Restaurant() as restaurant:
            await self.product.shell(
                "Agent.objects.get().tools.create("
                f"name='book_table', description='Books a table.', url={restaurant.url!r})"
            )
            await asyncio.sleep(3)  # for the node to load the agent again
            waits = [await self.failing_tool(restaurant, good) for good in GOOD_RUNS]
        for good in sorted(set(GOOD_RUNS)):
            self.report(
                f"From a tool's sixth failure to on-call's receiver, after {good} good runs",
                [wait for wait, runs in zip(waits, GOOD_RUNS, strict=True) if runs == good],
                10,
            )

    async def failing_tool(self, restaurant, good_runs):
        """Fails the bookings of six callers, and of no more, so that no later failure can page."""
        restaurant.status = 200
        for _ in range(good_runs // CALLS_AT_ONCE):
            await asyncio.gather(*(self.book(*pair) for pair in await self.crowd(CALLS_AT_ONCE)))
        restaurant.status = 500
        heard, asked = len(self.receiver.messages("oncall")), restaurant.bookings
        *first, last = await self.crowd(FAILURES_TO_PAGE)
        await asyncio.gather(*(self.book(*pair) for pair in first))
        await asyncio.sleep(5 * self.random.random())
        assert len(self.receiver.messages("oncall")) == heard, "paged before the sixth failure"
        booking = asyncio.create_task(self.book(*last))
        await until(lambda: restaurant.bookings == asked + FAILURES_TO_PAGE)
        wait_seconds = await self.paged_after(booking)
        assert self.receiver.messages("oncall")[heard]["rule"] == "tool_failures"
        await self.resolve()
        return wait_seconds

    async def book(self, call, session):
        session.script(Answer(tool="book_table"))
        await call.say()
        await call.wait_answers(2, 20)
        await call.hang_up()

    async def outage(self):
        self.realtime.refuse(503)
        closing = (session.close(1011) for session in self.realtime.open_sessions)
        return await self.paged_after(asyncio.gather(*closing))

    async def paged_after(self, fault):
        heard, started_at = len(self.receiver.messages("oncall")), time.time()
        await fault
        await until(lambda: len(self.receiver.messages("oncall")) > heard, 120)
        assert self.receiver.messages("oncall")[heard]["state"] == "firing"
        return self.receiver.requests["oncall"][heard].at - started_at


if __name__ == "__main__":
    main(Paging, __doc__)
