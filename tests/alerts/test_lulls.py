"""The statistics of the rule `no_calls`, on calls whose times are known."""

import math
import random
from array import array
from bisect import bisect_left

import pytest

from alerts.core import lulls, replay
from alerts.core.evaluator import Policy, Threshold, Tier
from alerts.core.timelines import GaugeTimeline
from alerts.core.usual import WEEK_QUARTERS, Counts, Expected, Usual, quarter_of

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800
TODAY = 5 * WEEK
NOON = TODAY + 12 * HOUR
POLICY = Policy({Tier.OPS: Threshold(10_000, 1)}, False, True, 120, 0.2, 300, 900, 3600)


def weeks_before(quarter):
    return [quarter - weeks * WEEK_QUARTERS for weeks in (1, 2, 3, 4)]


def evenly(per_hour, opens=9 * HOUR, closes=21 * HOUR, days=range(39)):
    gap = HOUR / per_hour
    day = [opens + (number + 0.5) * gap for number in range(int((closes - opens) / gap))]
    return [number * DAY + at for number in days for at in day]


def without(times, start, end, keep_one_in=0):
    first, after = bisect_left(times, start), bisect_left(times, end)
    return times[:first] + (times[first:after:keep_one_in] if keep_one_in else []) + times[after:]


def usual_of(times):
    calls = array("I", [0]) * quarter_of(TODAY + WEEK)
    for at in times:
        calls[quarter_of(at)] += 1
    return Usual(Counts(0, calls), weeks_before, len(calls))


def changes(times, start=TODAY, end=TODAY + 3 * DAY):
    """Returns when incidents open and resolve, in turn."""
    found = lulls.readings(POLICY, usual_of(times), lulls.Arrivals(0, times), start, end)
    return [at for at, *_ in replay.changes(POLICY, GaugeTimeline(POLICY, list(found)), start, end)]


@pytest.mark.parametrize(
    ("per_hour", "soonest", "latest"),
    [(600, MINUTE, 3 * MINUTE), (12, 45 * MINUTE, 80 * MINUTE), (0.5, DAY, 3 * DAY)],
)
def test_window_fits_the_volume(per_hour, soonest, latest):
    [opened] = changes(without(evenly(per_hour), NOON, math.inf), NOON, NOON + latest)
    assert opened > NOON + soonest


@pytest.mark.parametrize("keep_one_in", [0, 4])
@pytest.mark.parametrize("per_hour", [12, 120])
def test_incident_lasts_through_the_night_until_calls_are_back(per_hour, keep_one_in):
    opened, resolved = changes(without(evenly(per_hour), NOON, NOON + DAY, keep_one_in))
    assert NOON < opened < NOON + 6 * HOUR
    assert NOON + DAY < resolved < NOON + DAY + 90 * MINUTE


def test_few_stray_calls_do_not_resolve_it():
    strays = [NOON + hours * HOUR + n for hours in (4, 14) for n in (0, 60, 120)]
    assert len(changes(sorted(without(evenly(12), NOON, math.inf) + strays))) == 1


def test_line_that_dies_just_before_closing_is_found_the_next_morning():
    [opened] = changes(without(evenly(12), TODAY + 20.5 * HOUR, math.inf))
    assert TODAY + DAY + 9 * HOUR < opened < TODAY + DAY + 10 * HOUR


def test_slow_day_is_no_lull():
    slow = without(evenly(120), TODAY, TODAY + DAY) + evenly(75, days=[35])
    assert changes(sorted(slow)) == []


def test_busy_line_that_opens_and_closes_within_a_quarter_is_no_lull():
    times = evenly(1200, opens=9 * HOUR + 10 * MINUTE, closes=10 * HOUR + 5 * MINUTE)
    assert changes(times, end=TODAY + DAY) == []


@pytest.mark.parametrize("weeks_ago", [1, 4])
def test_week_with_an_outage_or_a_rush_is_left_out(weeks_ago):
    times, then = evenly(12), NOON - weeks_ago * WEEK
    outage = without(times, then - 3 * HOUR, then + 4 * HOUR)
    rush = sorted(times + [then + 10 * n for n in range(360)])
    for history in (times, outage, rush):
        assert usual_of(history).between(NOON, NOON + HOUR) == pytest.approx(12)


def test_rush_at_night_is_not_expected_again():
    rush = [TODAY - WEEK + 2 * HOUR + 30 * n for n in range(240)]
    assert changes(sorted(evenly(12) + rush)) == []


def test_two_weeks_of_history_are_needed():
    assert not usual_of(evenly(12, days=range(22, 39))).is_known(NOON)
    assert usual_of(evenly(12, days=range(21, 39))).is_known(NOON)


def test_erratic_history_needs_a_longer_lull():
    dice = random.Random(1)
    erratic = [
        at for day in range(35) for at in evenly(60 * dice.lognormvariate(0, 0.4), days=[day])
    ]
    today = without(evenly(60, days=[35]), NOON, math.inf)
    assert usual_of(erratic).variation(NOON) > 0.25
    [steady_opened] = changes(evenly(60, days=range(35)) + today, NOON, NOON + 4 * HOUR)
    [erratic_opened] = changes(erratic + today, NOON, NOON + 4 * HOUR)
    assert erratic_opened > steady_opened + 5 * MINUTE


def test_calls_known_only_by_their_quarter_give_nearly_the_same_lull():
    times, now = without(evenly(2), NOON, math.inf), NOON + 8 * HOUR
    exact = lulls.find(usual_of(times), lulls.Arrivals(0, times), 0, now)
    rolled_up = lulls.find(usual_of(times), lulls.Arrivals(quarter_of(now), []), 0, now)
    assert exact.calls == rolled_up.calls == 0
    assert 0 <= rolled_up.since - exact.since <= 15 * MINUTE


@pytest.mark.parametrize(("calls", "mean"), [(0, 14), (3, 25), (30, 100)])
def test_odds_are_close_to_the_exact_ones_and_never_above(calls, mean):
    shape = 1 / (1 / (4 * mean) + 0.15**2 * 1.25)
    share = mean / (mean + shape)
    terms = [(1 - share) ** shape]
    for count in range(calls):
        terms.append(terms[-1] * share * (count + shape) / (count + 1))
    found = lulls.odds_against(calls, Expected(mean, mean / 4), WEEK, 0.15)
    assert 0.85 < found * sum(terms) < 1 + 1e-9


def test_skipping_ahead_opens_when_every_evaluation_would():
    dice = random.Random(2)
    times = sorted(at + dice.uniform(-900, 900) for at in evenly(30))
    times = without(times, NOON, math.inf, keep_one_in=8)
    usual, arrivals = usual_of(times), lulls.Arrivals(0, times)
    ticks = range(NOON, NOON + DAY, 5)
    first = next(at for at in ticks if lulls.find(usual, arrivals, 0, at).odds > 10_000)
    assert changes(times, NOON, NOON + DAY) == [first]
