"""Judges whether there have been too few calls lately, and whether calls are back.

No one window suits both a fleet at its peak and a line with ten calls a day. So windows of every
length are tried, each ending now and beginning at an earlier call, until one holds about as many
calls as usual. The least likely of them is the lull. Hours in which nobody usually calls add
nothing to a window, so a night neither starts a lull nor ends one.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from alerts.core.evaluator import EVALUATE_SECONDS, Policy, Tier, evaluate
from alerts.core.timelines import GaugeReading, GaugeTimeline
from alerts.core.usual import LEAST_VARIATION, QUARTER_SECONDS, Expected, Usual, quarter_of

LONGEST_LULL_SECONDS = 7 * 24 * 60 * 60
HIGHEST_ODDS = 1e9
# Calls are back once a window holds this share of the usual number, and no shorter one is suspect.
NORMAL_SHARE = 0.75
SUSPECT_ODDS = 100
FEWEST_CALLS_BACK = 3


class Arrivals(NamedTuple):
    """The times at which calls started, in order, from the start of the quarter `first` on.

    Earlier calls are known only by their quarter, from the counts of a `Usual`.
    """

    first: int
    times: Sequence[float]


class Lull(NamedTuple):
    """The window, ending now, in which it is least likely that so few calls came by chance."""

    odds: float  # against a usual hour having such a lull; 1 if there is no lull
    since: float
    calls: int
    # Whether the latest calls show that the line works. A lack of evidence, as at night, does not.
    is_over: bool = False


def find(usual: Usual, arrivals: Arrivals, earliest: float, now: float) -> Lull:
    """Finds the lull among the windows that begin no earlier than `earliest`."""
    # A busier line needs more calls to be back, or a few stray ones would end its incident.
    needed = max(math.sqrt(usual.daily(now)), FEWEST_CALLS_BACK)
    worst = Lull(1.0, now, 0)
    for since, calls in _windows(usual, arrivals, max(earliest, now - LONGEST_LULL_SECONDS), now):
        expected = usual.at_least(since, now)
        if calls < NORMAL_SHARE * expected.calls:
            odds = odds_against(calls, expected, now - since, LEAST_VARIATION)
            if odds > SUSPECT_ODDS:  # The true variation costs more, and matters only now.
                odds = odds_against(calls, expected, now - since, usual.variation(now))
            if odds > worst.odds:
                worst = Lull(odds, since, calls)
        elif calls >= needed:
            return worst._replace(is_over=worst.odds < SUSPECT_ODDS)
    return worst


def odds_against(calls: int, expected: Expected, seconds: float, variation: float) -> float:
    """Returns the odds against a usual hour having a window with so few calls.

    The count is negative binomial: calls arrive at random, at a rate that is itself uncertain,
    because demand varies and because the usual number comes from only a few weeks.

    A busy line starts a new gap with every call, so it has hundreds of chances an hour to look
    dead. The chance of one window is multiplied by their number. False alarms then come equally
    seldom at any volume, however often the rule is evaluated.
    """
    mean = expected.calls
    one_over_weeks = expected.variance / mean
    shape = 1 / (one_over_weeks / mean + variation**2 * (1 + one_over_weeks))
    share = mean / (mean + shape)
    # Each smaller count is less likely by at least this ratio, so a geometric series bounds them.
    ratio = calls / ((calls - 1 + shape) * share) if calls else 0.0
    if ratio >= 1:
        return 1.0
    log_chance = (
        math.lgamma(calls + shape)
        - math.lgamma(shape)
        - math.lgamma(calls + 1)
        + calls * math.log(share)
        - shape * math.log1p(mean / shape)
        - math.log1p(-ratio)
    )
    chances = max((mean - calls) * (1 - share) * 3600 / seconds, 1.0)
    log_odds = -log_chance - math.log(chances)
    return HIGHEST_ODDS if log_odds > math.log(HIGHEST_ODDS) else max(math.exp(log_odds), 1.0)


def readings(
    policy: Policy, usual: Usual, arrivals: Arrivals, start: float, end: float
) -> Iterator[GaugeReading]:
    """Yields what the gauge would have read over a stretch of the past, for a replay.

    Each expected call that does not come multiplies the odds by e at most. So for speed, it skips
    ahead by as many expected calls as it would take to reach the next threshold. While an incident
    is open it skips by a few at most, and not at all during a hold.
    """
    thresholds = [threshold.value for threshold in policy.thresholds.values()]
    now, cutoff, state = start, -math.inf, None
    while now <= end:
        lull = find(usual, arrivals, cutoff, now)
        unproven = frozenset(() if lull.is_over else Tier)
        reading = GaugeReading(now, dict.fromkeys(Tier, lull.odds), unproven)
        yield reading
        if state or any(lull.odds > each for each in thresholds):
            # The gauge ignores what came before its rule's cutoff, so the rule has to be followed.
            decision = evaluate(policy, state, GaugeTimeline(policy, [reading]), cutoff, now)
            state, cutoff = decision.state, now if decision.moves_cutoff else cutoff
        ahead = [math.log(each / lull.odds) for each in thresholds if each >= lull.odds]
        calls = min([*ahead, FEWEST_CALLS_BACK] if state else ahead, default=math.inf)
        later = now if state and state.calm_since else _after_usual_calls(usual, calls, now, end)
        now += max((later - now) // EVALUATE_SECONDS, 1) * EVALUATE_SECONDS


def _windows(
    usual: Usual, arrivals: Arrivals, earliest: float, now: float
) -> Iterator[tuple[float, int]]:
    """Yields the start of ever longer windows, and the number of calls in each.

    Each begins just after a call, and holds about a quarter more calls than the one before.
    """
    times = arrivals.times
    before, after = bisect_right(times, earliest), bisect_right(times, now)
    wanted = 0
    while wanted < after - before:
        yield times[after - 1 - wanted], wanted
        wanted += 1 + wanted // 4
    calls = after - before
    for quarter in range(arrivals.first - 1, quarter_of(earliest) - 1, -1):
        if more := usual.counts.at(quarter):
            if calls >= wanted:
                yield (quarter + 1) * QUARTER_SECONDS, calls
                wanted = calls + 1 + calls // 4
            calls += more
    if earliest < now:
        yield earliest, calls


def _after_usual_calls(usual: Usual, calls: float, now: float, end: float) -> float:
    """Returns the time by which this many more calls have usually come, or a time past `end`."""
    while now <= end:
        quarter = quarter_of(now)
        rate = usual.in_quarter(quarter).calls / QUARTER_SECONDS
        left = (quarter + 1) * QUARTER_SECONDS - now
        if rate * left > calls:
            return now + calls / rate
        now, calls = now + left, calls - rate * left
    return now + EVALUATE_SECONDS
