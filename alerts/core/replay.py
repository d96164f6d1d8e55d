"""Runs the evaluator over a stretch of the past, for previews and benchmarks."""

import math
from collections import Counter
from collections.abc import Iterator

from alerts.core.evaluator import EVALUATE_SECONDS, Decision, Policy, Tier, TierState, evaluate
from alerts.core.timelines import GaugeTimeline, SampleTimeline


def changes(
    policy: Policy, timeline: SampleTimeline | GaugeTimeline, start: float, end: float
) -> Iterator[tuple[float, TierState | None, Decision]]:
    """Yields each change of tier: its time, the incident before it, and the decision.

    For speed it skips each evaluation that would see exactly what the previous one saw.
    """
    ticks = int((end - start) // EVALUATE_SECONDS) + 1
    has_change = bytearray(ticks + 1)
    for time in timeline.change_times():
        if start <= time <= end:
            tick = int((time - start) // EVALUATE_SECONDS)
            has_change[tick] = has_change[tick + 1] = True
    state: TierState | None = None
    cutoff, must_evaluate_next = -math.inf, True
    for tick in range(ticks):
        if must_evaluate_next or has_change[tick]:
            now = start + tick * EVALUATE_SECONDS
            decision = evaluate(policy, state, timeline, cutoff, now)
            after = decision.state
            moved = (state and state.tier) is not (after and after.tier)
            if moved:
                yield now, state, decision
            state, cutoff = after, now if decision.moves_cutoff else cutoff
            must_evaluate_next = moved or bool(after and after.calm_since)


def count(
    policy: Policy, timeline: SampleTimeline | GaugeTimeline, start: float, end: float
) -> Counter[Tier]:
    """Counts how often each tier was reached from below. Every incident counts for `record`."""
    reached: Counter[Tier] = Counter()
    for _, before, (after, *_) in changes(policy, timeline, start, end):
        old, new = before.tier.rank if before else -1, after.tier.rank if after else -1
        reached.update(tier for tier in Tier if old < tier.rank <= new)
    return reached
