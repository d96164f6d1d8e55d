"""Replays every default rule over records, and `no_calls`, through a fleet's healthy month."""

import random
from collections import Counter, defaultdict
from itertools import chain

from alerts.core import replay
from alerts.core.timelines import Sample
from benchmarks.reporting.noise import dead_lines, one_line, traffic
from benchmarks.reporting.noise.traffic import AGENTS, DAY, START

DAYS = 30
# What goes wrong in a healthy month, beside the disruptions. Each happens independently.
ABANDONED = 0.02  # of the disrupted calls
GAVE_UP = 0.005
TRANSFERRED, UNANSWERED = 0.05, 0.1
TOOL_FAILURES = 0.01  # No run is tried again, so each failure leaves a caller unserved.
SLOW_REPLIES = 0.02
FAILED_TRANSCRIPTIONS = 0.01
MISSED_TOOL = 0.01
SECONDS_A_TURN = 30
# The share of calls that use each tool. The agents share two, and each books through its own.
TOOLS = {"find_table": 0.6, "cancel": 0.1, "book at {agent}": 0.5}


def healthy_month(rules, seed):
    """Returns how often each rule reached each tier, by the rule's key.

    Each agent and tool is replayed alone, so incidents that would have been grouped all count.
    """
    dice, span = random.Random(seed), (START, START + DAYS * DAY)
    demand = traffic.demand(-dead_lines.HISTORY_DAYS, dead_lines.HISTORY_DAYS + DAYS, dice)
    times = {agent: traffic.start_times(demand[agent], dice) for agent in AGENTS}
    samples, well = defaultdict(lambda: defaultdict(list)), []
    for agent in AGENTS:
        for start in (at for at in times[agent] if at >= START):
            call = traffic.healthy_call(start, dice)
            if call.recovery_seconds and dice.random() < ABANDONED:
                call = call._replace(end=call.restored, outcome="abandoned", recovery_seconds=None)
            well += [call.end] * (call.outcome == "completed")
            for key, tool, sample in _samples(call, agent, dice):
                for subject in [tool, agent] if rules[key].each_agent else [tool]:
                    samples[key][subject].append(sample)
    times[None] = sorted(chain.from_iterable(times.values()))
    reached = {}
    for key, rule in rules.items():
        policy = rule.policy()
        if key == "no_calls":
            subjects = times if rule.each_agent else [None]
            timelines = (dead_lines.timeline(policy, times[each], *span) for each in subjects)
        elif samples[key]:
            timelines = (one_line.timeline(rule, each, well) for each in samples[key].values())
        else:
            raise LookupError(f"This benchmark makes up no samples for the rule {key}.")
        reached[key] = sum((replay.count(policy, each, *span) for each in timelines), Counter())
    return reached


def _samples(call, agent, dice):
    """Yields what a call gives each rule: the rule's key, the tool or None, and a sample."""
    yield from ((key, None, sample) for key, sample in one_line.connection_samples(call))
    problems = [
        call.outcome != "completed",
        dice.random() < GAVE_UP,
        dice.random() < TRANSFERRED * UNANSWERED,
    ]
    for tool, share in TOOLS.items():
        if dice.random() < share:
            problems.append(dice.random() < TOOL_FAILURES)
            run = Sample.at(dice.uniform(call.start, call.end), problems[-1])
            yield "tool_failures", tool.format(agent=agent), run
    for turn in range(10, int(call.end - call.start), SECONDS_A_TURN):
        at = call.start + turn
        yield "slow_replies", None, Sample.at(at, dice.random() < SLOW_REPLIES)
        yield "transcription_failing", None, Sample.at(at, dice.random() < FAILED_TRANSCRIPTIONS)
    yield "unserved", None, Sample.at(call.end, any(problems))
    abandoned = Sample.at(call.end, call.outcome == "abandoned", proven=call.outcome != "lost")
    yield "abandonment", None, abandoned
    if call.outcome == "completed" and call.end - call.start > 3 * SECONDS_A_TURN:
        yield "missed_tool", None, Sample.at(call.end, dice.random() < MISSED_TOOL)
