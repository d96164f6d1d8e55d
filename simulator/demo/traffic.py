"""The demo's calls, and the cycle of faults that runs through them."""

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
    words: str
    disconnect_percent: int = 0
    booking_status: int = 200
    begins_with_transfer: bool = False

    def __str__(self) -> str:
        return f"for {self.seconds} s, {self.words}"


# Each healthy phase is long enough for the incidents before it to resolve.
CYCLE = (
    Phase(
        20,
        "everything works, but one caller asks for a person and nobody answers the transfer",
        begins_with_transfer=True,
    ),
    Phase(20, "the booking service answers HTTP 500 to everybody", booking_status=500),
    Phase(90, "the booking service works again"),
    Phase(50, "the provider drops the sessions of 15% of new calls", disconnect_percent=15),
    Phase(30, "the provider drops the sessions of 50% of new calls", disconnect_percent=50),
    Phase(90, "the provider is healthy again"),
)


def schedule() -> Iterator[tuple[Phase, Plan]]:
    """Yields one call for each second of the cycle, and repeats the cycle for ever."""
    numbers, faults = itertools.count(1), itertools.cycle(DISCONNECTS)
    # The other callers all ring again within minutes, which takes them off the ring-back list.
    transferred = itertools.cycle(f"+141555501{n:02}" for n in range(100))
    for phase in itertools.cycle(CYCLE):
        percent = phase.disconnect_percent
        for second in range(phase.seconds):
            number = next(numbers)
            seconds = CALL_SECONDS if number % LONG_CALL_EVERY else LONG_CALL_SECONDS
            plan = Plan(seconds, barge_in=number % BARGE_IN_EVERY == 0)
            if phase.begins_with_transfer and not second:
                plan = replace(plan, fault="transfer", caller=next(transferred))
            elif (second + 1) * percent // 100 > second * percent // 100:
                fault, code = next(faults)
                plan = replace(plan, fault=fault, close_code=code)
            yield phase, plan
