"""How soon on-call's receiver hears of a breach, through real calls and real Celery."""

import asyncio
import statistics
import time

from benchmarks.bench import Bench, main
from simulator import until

BREACHES = 20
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
        self.report(
            "From a provider's outage to the page, with no calls", [await self.outage()], 75
        )

    async def breach(self):
        call, session = await self.greeted()
        await asyncio.sleep(5 * self.random.random())  # anywhere between two evaluations
        wait_seconds = await self.paged_after(session.close(1011))
        await call.hang_up()
        heard = len(self.receiver.messages("oncall"))
        await self.product.shell(RESOLVE)
        await until(lambda: len(self.receiver.messages("oncall")) > heard, 20)
        return wait_seconds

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
