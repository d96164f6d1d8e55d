"""Reports each rule's thresholds, values and open incident, for the API and Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily

from alerts.core.evaluator import Tier
from alerts.metrics import descriptions
from alerts.metrics.gauges import EVALUATION
from alerts.models import Destination, Incident, Rule
from monitoring.figures.definitions import BYTES_PER_MB
from monitoring.models import Routine

# For each unit: its name in JSON, and Prometheus' suffix and factor.
_UNITS = {
    "%": ("ratio", "_ratio", 1),
    "s": ("seconds", "_seconds", 1),
    "MB": ("mb", "_bytes", BYTES_PER_MB),
}
_COUNT = ("count", "", 1)


@dataclass(frozen=True)
class TierStatus:
    tier: Tier
    threshold: float
    value: float | None  # over the plain window
    unit: str


@dataclass(frozen=True)
class RuleStatus:
    """One entry of `/api/rules`. The names of its fields are the JSON keys."""

    rule: str
    agent: str | None
    enabled: bool
    tier: str | None  # of its open incident
    lines: list[TierStatus]


def of_all(now: datetime) -> list[RuleStatus]:
    tiers = dict(Incident.objects.filter(resolved_at=None).values_list("rule", "tier"))
    found = []
    for rule in Rule.known():
        current = descriptions.for_display(rule, now)
        by_tier = [
            TierStatus(
                tier,
                threshold.value,
                current[tier].value,
                _UNITS.get(rule.metric.unit_of(tier), _COUNT)[0],
            )
            for tier, threshold in rule.policy().thresholds.items()
        ]
        found.append(
            RuleStatus(rule.key, rule.agent_name, rule.enabled, tiers.get(rule.pk), by_tier)
        )
    return found


def families(now: datetime) -> Iterator[GaugeMetricFamily]:
    statuses = of_all(now)
    for unit, suffix, factor in (*_UNITS.values(), _COUNT):
        for name, meaning in (
            ("value", "What a rule's tier watches."),
            ("threshold", "The threshold of a rule's tier."),
        ):
            family = GaugeMetricFamily(
                f"steadyline_rule_{name}{suffix}", meaning, labels=["rule", "agent", "tier"]
            )
            for each in statuses:
                for status in each.lines:
                    if status.unit == unit and (number := getattr(status, name)) is not None:
                        family.add_metric(
                            [each.rule, each.agent or "", status.tier], number * factor
                        )
            yield family
    incidents = GaugeMetricFamily("steadyline_open_incidents", "Open incidents.", labels=["tier"])
    tiers = list(Incident.objects.filter(resolved_at=None).values_list("tier", flat=True))
    for tier in Tier:
        incidents.add_metric([tier], sum(Tier.read(each) is tier for each in tiers))
    yield incidents
    failing = sum(bool(each.failing_since) for each in Destination.in_use())
    meaning = "Destinations whose last message failed."
    yield GaugeMetricFamily("steadyline_failing_destinations", meaning, value=failing)
    ran_at = Routine.objects.filter(name=EVALUATION).values_list("ran_at", flat=True).first()
    name, meaning = "steadyline_last_evaluation_timestamp_seconds", "When the rules were evaluated."
    yield GaugeMetricFamily(name, meaning, value=ran_at.timestamp() if ran_at else None)
