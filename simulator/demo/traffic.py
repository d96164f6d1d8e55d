"""The demo's calls, and the cycle of provider faults that runs through them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from simulator.demo.call_plan import Plan

CALL_SECONDS = 14
LONG_CALL_SECONDS = 45
LONG_CALL_EVERY = 20
BARGE_IN_EVERY = 6
DISCONNECTS = (("close", 1011), ("abort", 1006), ("close", 1001), ("abort", 1006), ("close", 1000))


@dataclass(frozen=True)
class Phase:
    seconds: int
    percent: int

    def __str__(self) -> str:
        if not self.percent:
            return f"for {self.seconds} s, the provider is healthy"
        return f"for {self.seconds} s, {self.percent}% of new calls lose their session"


CYCLE = (Phase(80, 15), Phase(50, 50), Phase(110, 0))


def schedule() -> Iterator[tuple[Phase, Plan]]:
    """Yields one call for each second of the cycle, and repeats the cycle for ever."""
    numbers, faults = itertools.count(1), itertools.cycle(DISCONNECTS)
    for phase in itertools.cycle(CYCLE):
        for second in range(phase.seconds):
            number = next(numbers)
            seconds = CALL_SECONDS if number % LONG_CALL_EVERY else LONG_CALL_SECONDS
            plan = Plan(seconds, barge_in=number % BARGE_IN_EVERY == 0)
            if (second + 1) * phase.percent // 100 > second * phase.percent // 100:
                fault, code = next(faults)
                plan = replace(plan, fault=fault, close_code=code)
            yield phase, plan
