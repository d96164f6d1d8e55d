"""Makes up healthy calls: steady ones for one line, and a fleet's with all that a real one has."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

HOUR, DAY = 3600, 86_400
START = datetime(2026, 6, 1, tzinfo=UTC).timestamp()  # a Monday

AGENTS = [f"Branch {number}" for number in range(1, 41)]
CALLS_A_DAY = 150  # for each agent, over a week
# The relative demand in each open hour. Every second line also has a few calls at night.
OPEN_HOURS = dict(zip(range(9, 22), (4, 7, 10, 10, 7, 5, 5, 7, 11, 13, 11, 7, 3), strict=True))
NIGHT = 0.3
PEAK_HOUR = max(OPEN_HOURS, key=OPEN_HOURS.get)
WEEKDAYS = (0.8, 0.85, 0.9, 1.0, 1.25, 1.3, 0.9)
# The standard deviations of a day's volume: the part that all agents share, and each one's own.
SHARED_VARIATION, OWN_VARIATION = 0.10, 0.15


class Call(NamedTuple):
    start: float
    end: float
    outcome: str = "completed"
    cause: str = ""  # of its outage, if it has one
    detected: float = 0.0
    restored: float = 0.0
    recovery_seconds: float | None = None


def healthy_call(start, dice):
    """Makes up a call that lasts 3 minutes on average. 4% are disrupted, and 97% recover."""
    length = 20 + min(dice.expovariate(1 / 160), 3000)
    if dice.random() >= 0.04:
        return Call(start, start + length)
    cause, wait = ("stream_silent", 8.0) if dice.random() < 0.5 else ("close_1011", 0.0)
    detected, repair = start + dice.uniform(0, length) + wait, dice.uniform(0.3, 2.0)
    if dice.random() < 0.97:
        ends = max(start + length, detected + repair + 1)
        return Call(start, ends, "completed", cause, detected, detected + repair, wait + repair)
    return Call(start, detected + 20, "lost", cause, detected, detected + 20)


def healthy_calls(per_day, start, end, dice):
    """Makes up calls that arrive at random, at the same rate day and night."""
    return (healthy_call(at, dice) for at in _at_random(per_day, start, end, dice))


def demand(first_day, days, dice):
    """Returns each agent's true calls an hour, by the hour's start. Days count from START."""
    found = {agent: {} for agent in AGENTS}
    for day in range(first_day, first_day + days):
        shared = CALLS_A_DAY * WEEKDAYS[day % 7] * _around_one(SHARED_VARIATION, dice)
        for number, agent in enumerate(AGENTS):
            shape = [OPEN_HOURS.get(hour, NIGHT * (number % 2)) for hour in range(24)]
            scale = shared * _around_one(OWN_VARIATION, dice) / sum(shape)
            for hour, weight in enumerate(shape):
                found[agent][START + day * DAY + hour * HOUR] = scale * weight
    return found


def start_times(by_hour, dice):
    """Returns the times of one agent's calls, in order."""
    return [
        at
        for hour, calls in by_hour.items()
        if calls
        for at in _at_random(calls * 24, hour, hour + HOUR, dice)
    ]


def _at_random(per_day, start, end, dice):
    while (start := start + dice.expovariate(per_day / DAY)) < end:
        yield start


def _around_one(deviation, dice):
    spread = math.sqrt(math.log1p(deviation**2))
    return dice.lognormvariate(-(spread**2) / 2, spread)
