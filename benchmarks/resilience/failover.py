"""Measures how calls outlive a stream, a node and Postgres, at the simulator.

    ./run dev python -m benchmarks failover [--server uvicorn]

It takes about four minutes, and exits with 1 if a target is missed.
"""

import asyncio
import statistics
import time

from benchmarks.rigs.bench import CROWD, Bench, main
from simulator import frame_delays, until
from tests.end_to_end.product import free_port
from tests.end_to_end.test_services import away

REPEATS = 5
# A node that has run this long is restarted without the launcher's back-off.
STABLE_SECONDS = 10


class Failover(Bench):
    async def resumed(self, calls, fault):
        """Returns the time from the fault until the call's next session has its context."""
        await self.settle()
        fault_at = time.monotonic()
        fault()
        await until(lambda: all(call.streams == 2 for call in calls), 30)
        restored = await asyncio.gather(*map(self.restored_at, calls))
        await asyncio.gather(*(call.hang_up() for call in calls))
        return [at - fault_at for at in restored]

    async def kill_only_node(self):
        await asyncio.sleep(STABLE_SECONDS)
        call, _ = await self.greeted()
        return await self.resumed([call], self.product.child("web").kill)

    async def kill_one_of_two(self, calls):
        """Kills the node that has all the calls. The launcher's own node then takes them."""
        node = await self.product.start_node(self.server, port := free_port())
        self.twilio.nodes = [f"http://127.0.0.1:{port}"]
        crowd = [call for call, _ in await self.crowd(calls)]
        self.twilio.nodes = [*self.twilio.nodes, self.product.url]
        seconds = await self.resumed(crowd, node.kill)
        self.twilio.nodes = []
        return seconds

    async def p99_ms(self, crowd):
        """Measures the frame delay for 15 s. The callers talk, so records and checkpoints are
        written."""

        async def talk(call):
            for _ in range(3):
                await asyncio.sleep(self.random.uniform(2, 4))
                await call.say()

        measuring = asyncio.gather(*(frame_delays(call, session, 15) for call, session in crowd))
        await asyncio.gather(*(talk(call) for call, _ in crowd))
        delays = [delay for call in await measuring for delay in call]
        return 1000 * statistics.quantiles(delays, n=100)[98]

    async def run(self):
        print("| Measure | Runs | Median | Worst | Target | Median ÷ that with Postgres well |")
        print("|---|---|---|---|---|---|")
        seconds = []
        for call, _ in await self.crowd(2 * REPEATS):
            seconds += await self.resumed([call], call.abort_stream)
        self.report("Resumed after an aborted stream", seconds, 2)
        seconds = [each for _ in range(REPEATS) for each in await self.kill_one_of_two(1)]
        self.report("Resumed after one of two nodes is killed", seconds, 2)
        self.report(f"The same, with {CROWD} calls on it", await self.kill_one_of_two(CROWD), 2)
        seconds = [each for _ in range(REPEATS) for each in await self.kill_only_node()]
        self.report("Resumed after the only node is killed", seconds, 2)

        crowd, well, frozen = await self.crowd(CROWD), [], []
        for _ in range(2):
            well.append(await self.p99_ms(crowd))
            with away(self.product, "frozen"):
                frozen.append(await self.p99_ms(crowd))
        name = f"Frame delay p99, {CROWD} calls, Postgres and Redis frozen"
        self.report(name, frozen, 20, "ms", floor=statistics.median(well))
        await asyncio.gather(*(call.hang_up() for call, _ in crowd))


if __name__ == "__main__":
    main(Failover, __doc__)
