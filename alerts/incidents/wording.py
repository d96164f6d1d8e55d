"""Puts a decision into words that can be acted on at 3 am."""

from alerts.core.evaluator import Decision, Reason, Tier
from alerts.metrics.evidence import Evidence
from alerts.models import TIERS, Rule
from common.formatting import show


def tier_name(tier: str) -> str:
    return dict(TIERS)[tier]


def lines(rule: Rule) -> list[str]:
    """Such as "ops > 10%"."""
    metric = rule.metric
    sign = "≥" if metric.inclusive else ">" if metric.higher_is_worse else "<"
    return [
        f"{tier_name(tier)} {sign} {show(line.threshold, metric.unit_of(tier))}"
        for tier, line in rule.policy().lines.items()
    ]


def easing(evidence: Evidence, left: Tier, decision: Decision) -> str:
    rule = evidence.rule
    if decision.reason is Reason.NO_DATA:
        return (
            f"{rule}: closed for lack of data, not because it recovered. {evidence.lack_of_data()}."
        )
    state = f"Down to {tier_name(decision.standing.tier)}" if decision.standing else "Resolved"
    if decision.reason is Reason.SWITCHED_OFF:
        state += ", because an admin switched its limit off"
    return f"{state}. {rule}: {evidence.plain(left).words}."


def below_oncall(evidence: Evidence) -> str:
    if Tier.ONCALL not in evidence.policy.lines:
        return "This rule has no on-call limit."
    return f"It is not past the on-call limit: {evidence.judged(Tier.ONCALL, in_full=False).words}."
