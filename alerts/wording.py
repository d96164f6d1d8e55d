"""Puts a decision into words that can be acted on at 3 am."""

from alerts.evaluator import Decision, Readings, Reason, Tally, Tier, judged_value
from alerts.metrics import Metric
from alerts.models import TIERS, Rule


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def evidence(metric: Metric, tally: Tally) -> str:
    """Such as "13 of 45 calls disrupted in 5 min"."""
    span = f" in {duration(tally.seconds)}" if tally.seconds else ""
    if not tally.count:
        return f"no {metric.noun}{span}"
    return metric.phrase.format(count=tally.count, total=tally.total) + span


def lines(rule: Rule) -> list[str]:
    """Such as "ops > 10%"."""
    sign = ">" if rule.metric.higher_is_worse else "<"
    return [
        f"{dict(TIERS)[tier]} {sign} {rule.metric.show(line.threshold)}"
        for tier, line in rule.policy().lines.items()
    ]


def breach(rule: Rule, tier: Tier, tally: Tally) -> str:
    metric, policy = rule.metric, rule.policy()
    line, judged = policy.lines[tier], judged_value(policy, tier, tally)
    text = (
        f"{_reading(metric, tally)}. The {dict(TIERS)[tier]} limit is {metric.show(line.threshold)}"
    )
    if judged is not None and tally.count < line.minimum:
        text += (
            f", and over the minimum of {line.minimum} {metric.noun} it is {metric.show(judged)}"
        )
    return f"{text}."


def easing(rule: Rule, decision: Decision, readings: Readings) -> str:
    if decision.reason is Reason.NO_DATA:
        return (
            f"{rule}: closed for lack of data, not because it recovered. There have been no "
            f"{rule.metric.noun} for {duration(rule.no_data_seconds)}."
        )
    reading = _reading(rule.metric, readings.plain)
    state = f"Down to {dict(TIERS)[decision.standing.tier]}" if decision.standing else "Resolved"
    if decision.reason is Reason.SWITCHED_OFF:
        state += ", because an admin switched its limit off"
    return f"{state}. {reading}."


def _reading(metric: Metric, tally: Tally) -> str:
    value = "" if tally.mean is None else f" is {metric.show(tally.mean)}"
    return f"{metric.title}{value}: {evidence(metric, tally)}"
