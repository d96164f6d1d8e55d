"""Runs the evaluator over a stretch of the past, for previews and benchmarks."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence

from alerts.core.evaluator import EVALUATE_SECONDS, Decision, Policy, Tier, TierState, evaluate
from alerts.core.timelines import GaugeTimeline, SampleTimeline

Change = tuple[float, TierState | None, Decision]


def changes(
    policy: Policy, timeline: SampleTimeline | GaugeTimeline, start: float, end: float
) -> Iterator[Change]:
    """Yields each change of tier: its time, the incident before it, and the decision.

    For speed it skips each evaluation that would see exactly what the previous one saw.
    """
    ticks = int((end - start) // EVALUATE_SECONDS) + 1
    has_change = bytearray(ticks + 1)
    for time in timeline.change_times():
        if start <= time <= end:
            # The next evaluation sees a change, and so may one that comes at that very time.
            tick, late = divmod(time - start + 0.001, EVALUATE_SECONDS)
            has_change[min(int(tick) + 1, ticks)] = True
            has_change[int(tick)] |= late < 0.002
    state: TierState | None = None
    cutoff, tick = -math.inf, 0
    while 0 <= tick < ticks:
        now = start + tick * EVALUATE_SECONDS
        decision = evaluate(policy, state, timeline, cutoff, now)
        after = decision.state
        moved = (state and state.tier) is not (after and after.tier)
        if moved:
            yield now, state, decision
        state, cutoff = after, now if decision.moves_cutoff else cutoff
        must_evaluate_next = moved or bool(after and after.calm_since)
        tick = tick + 1 if must_evaluate_next else has_change.find(True, tick + 1)


def count(
    policy: Policy, timeline: SampleTimeline | GaugeTimeline, start: float, end: float
) -> Counter[Tier]:
    """Counts how often each tier was reached from below. Every incident counts for `record`."""
    return rises(list(changes(policy, timeline, start, end)))


def rises(found: Sequence[Change], of_all_agents: Sequence[Change] = ()) -> Counter[Tier]:
    """Counts the tiers that were reached, except those that all agents together were already at."""
    times = [time for time, _, _ in of_all_agents]
    ranks = [-1, *(_rank(decision.state) for _, _, decision in of_all_agents)]
    reached: Counter[Tier] = Counter()
    for time, before, decision in found:
        old = max(_rank(before), ranks[bisect_right(times, time)])
        reached.update(tier for tier in Tier if old < tier.rank <= _rank(decision.state))
    return reached


def _rank(state: TierState | None) -> int:
    return state.tier.rank if state else -1
