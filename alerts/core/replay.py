"""Runs the evaluator over a stretch of the past."""

import math
from collections import Counter
from collections.abc import Iterator

from alerts.core.evaluator import Decision, Policy, Standing, Tier, evaluate
from alerts.core.series import Levels, Series

EVALUATE_SECONDS = 5


def changes(
    policy: Policy, evidence: Series | Levels, start: float, end: float
) -> Iterator[tuple[float, Standing | None, Decision]]:
    """Each change of tier: its time, what stood before, and the decision. An evaluation is left
    out only where it would see just what the last one did."""
    ticks = int((end - start) // EVALUATE_SECONDS) + 1
    eventful = bytearray(ticks + 1)
    for moment in evidence.moments():
        if start <= moment <= end:
            tick = int((moment - start) // EVALUATE_SECONDS)
            eventful[tick] = eventful[tick + 1] = True
    standing: Standing | None = None
    floor, restless = -math.inf, True
    for tick in range(ticks):
        if restless or eventful[tick]:
            now = start + tick * EVALUATE_SECONDS
            decision = evaluate(policy, standing, evidence, floor, now)
            after = decision.standing
            moved = (standing and standing.tier) is not (after and after.tier)
            if moved:
                yield now, standing, decision
            standing, floor = after, now if decision.eased else floor
            restless = moved or bool(after and after.calm_since)


def count(policy: Policy, evidence: Series | Levels, start: float, end: float) -> Counter[Tier]:
    """How often each tier was reached from below. For `record`, that is every incident."""
    reached: Counter[Tier] = Counter()
    for _, before, (after, *_) in changes(policy, evidence, start, end):
        old, new = before.tier.rank if before else -1, after.tier.rank if after else -1
        reached.update(tier for tier in Tier if old < tier.rank <= new)
    return reached
