"""Replays `no_calls` over a fleet's made-up calls, and times it when calls stop or drop."""

import math
import random
from array import array
from bisect import bisect_left
from itertools import chain
from typing import NamedTuple

from alerts.core import lulls, replay
from alerts.core.timelines import GaugeTimeline
from alerts.core.usual import Counts, Usual, quarter_of
from benchmarks.reporting.noise import traffic
from benchmarks.reporting.noise.traffic import AGENTS, DAY, HOUR, OPEN_HOURS, PEAK_HOUR, START

HISTORY_DAYS = 36
FAULT_SECONDS = DAY  # so that every fault lasts through a night


class Fault(NamedTuple):
    name: str
    of_fleet: bool
    at_peak: bool
    share_left: float = 0.0


FAULTS = (
    Fault("One line dies at its peak", of_fleet=False, at_peak=True),
    Fault("One line dies at any open hour", of_fleet=False, at_peak=False),
    Fault("All traffic stops at the peak", of_fleet=True, at_peak=True),
    Fault("All traffic falls to a quarter at the peak", True, True, share_left=0.25),
)


class Trial(NamedTuple):
    """What came of one fault. Times are in seconds from its start."""

    told: float
    limit: float | None  # None unless the calls stopped altogether
    calls_missed: int  # until ops was told
    incidents: int
    resolved_early: bool


def timeline(policy, times, start, end):
    """Returns the gauge's readings for calls that started at these times."""
    from alerts.gauges.usual_calls import calendar

    first, last = quarter_of(START - HISTORY_DAYS * DAY), quarter_of(end)
    calls = array("I", [0]) * (last + 1 - first)
    for at in times[: bisect_left(times, end)]:
        calls[quarter_of(at) - first] += 1
    usual, arrivals = Usual(Counts(first, calls), calendar(), last), lulls.Arrivals(first, times)
    return GaugeTimeline(policy, list(lulls.readings(policy, usual, arrivals, start, end)))


def trials(policy, seed):
    """Returns each fault's trials in one fleet: one for each line, or one on each day of a week."""
    dice = random.Random(seed)
    demand = traffic.demand(-HISTORY_DAYS, HISTORY_DAYS + 10, dice)
    times = {agent: traffic.start_times(demand[agent], dice) for agent in AGENTS}
    times[None] = sorted(chain.from_iterable(times.values()))
    demand[None] = {hour: sum(demand[each][hour] for each in AGENTS) for hour in demand[AGENTS[0]]}
    found = {fault: [] for fault in FAULTS}
    for fault in FAULTS:
        for number, agent in enumerate([None] * 7 if fault.of_fleet else AGENTS):
            hour = PEAK_HOUR if fault.at_peak else dice.choice(list(OPEN_HOURS))
            begins = START + number % 7 * DAY + (hour + dice.random()) * HOUR
            found[fault].append(_trial(policy, fault, times[agent], demand[agent], begins, dice))
    return found


def _trial(policy, fault, times, demand, begins, dice):
    ends = begins + FAULT_SECONDS
    first, after = bisect_left(times, begins), bisect_left(times, ends)
    left = [at for at in times[first:after] if dice.random() < fault.share_left]
    span = begins - dice.uniform(5, 10), ends + DAY
    evidence = timeline(policy, times[:first] + left + times[after:], *span)
    changes = [(at, decision.state) for at, _, decision in replay.changes(policy, evidence, *span)]
    opened = [at for at, state in changes if state]
    told = min(opened, default=math.inf)
    limit = _limit(policy, demand, times[first - 1]) - begins
    return Trial(
        told - begins,
        None if fault.share_left else limit,
        bisect_left(times, told) - first - bisect_left(left, told),
        len(opened),
        any(at < ends for at, state in changes if not state),
    )


def _limit(policy, demand, last_call):
    """Returns when a rule that knew the true rate could tell, at the same odds for each hour.

    With r calls an hour, r gaps begin each hour, and one in e^n lasts for n expected calls.
    """
    odds, expected, now = policy.thresholds["ops"].value, 0.0, last_call
    while not (rate := demand[now // HOUR * HOUR]) or expected < math.log(odds * rate):
        expected, now = expected + rate / HOUR, now + 1
    return now
