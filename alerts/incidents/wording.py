"""Puts tiers, thresholds and the evaluator's decisions into words."""

from alerts.core.evaluator import Decision, Reason, Tier
from alerts.metrics import descriptions
from alerts.metrics.evidence import Evidence
from alerts.models import TIERS, Rule
from common.formatting import show


def tier_name(tier: str) -> str:
    return dict(TIERS)[tier]


def thresholds(rule: Rule) -> list[str]:
    """Returns words such as "ops > 10%" for each tier that is switched on."""
    metric = rule.metric
    sign = "≥" if metric.inclusive else ">" if metric.higher_is_worse else "<"
    return [
        f"{tier_name(tier)} {sign} {show(threshold.value, metric.unit_of(tier))}"
        for tier, threshold in rule.policy().thresholds.items()
    ]


def step_down(evidence: Evidence, left: Tier, decision: Decision) -> str:
    """Returns the summary of an incident that has left a tier for a lower one, or has closed."""
    rule = evidence.rule
    if decision.reason is Reason.NO_DATA:
        lack = descriptions.lack_of_data(evidence)
        return f"{rule}: closed for lack of data, not because it recovered. {lack}."
    change = f"Down to {tier_name(decision.state.tier)}" if decision.state else "Resolved"
    if decision.reason is Reason.SWITCHED_OFF:
        change += ", because an admin switched its threshold off"
    return f"{change}. {rule}: {descriptions.plain(evidence, left).words}."


def below_oncall(evidence: Evidence) -> str:
    """Explains why an incident has not paged on-call."""
    if Tier.ONCALL not in evidence.policy.thresholds:
        return "This rule has no on-call threshold."
    words = descriptions.judged(evidence, Tier.ONCALL, in_full=False).words
    return f"It is not past the on-call threshold: {words}."
