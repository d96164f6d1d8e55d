"""Where every rule stands, for the API and for Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily

from alerts.core.evaluator import Tier
from alerts.metrics import evidence
from alerts.metrics.gauges import EVALUATION
from alerts.models import Destination, Incident, Rule
from monitoring.figures.current import BYTES_PER_MB
from monitoring.models import Routine

# For each unit: its name in JSON, and Prometheus' suffix and factor.
_UNITS = {
    "%": ("ratio", "_ratio", 1),
    "s": ("seconds", "_seconds", 1),
    "MB": ("mb", "_bytes", BYTES_PER_MB),
}
_COUNT = ("count", "", 1)


@dataclass(frozen=True)
class Limit:
    tier: Tier
    threshold: float
    value: float | None  # over the plain window
    unit: str


@dataclass(frozen=True)
class RuleStanding:
    rule: str
    agent: str | None
    enabled: bool
    tier: str | None  # of its open incident
    lines: list[Limit]


def of_all(now: datetime) -> list[RuleStanding]:
    tiers = dict(Incident.objects.filter(resolved_at=None).values_list("rule", "tier"))
    found = []
    for rule in Rule.known():
        figures = evidence.for_display(rule, now)
        lines = [
            Limit(
                tier,
                line.threshold,
                figures[tier].value,
                _UNITS.get(rule.metric.unit_of(tier), _COUNT)[0],
            )
            for tier, line in rule.policy().lines.items()
        ]
        found.append(
            RuleStanding(rule.key, rule.agent_name, rule.enabled, tiers.get(rule.pk), lines)
        )
    return found


def families(now: datetime) -> Iterator[GaugeMetricFamily]:
    standings = of_all(now)
    for unit, suffix, factor in (*_UNITS.values(), _COUNT):
        for name, meaning in (
            ("value", "What a rule's tier watches."),
            ("threshold", "Its limit."),
        ):
            family = GaugeMetricFamily(
                f"steadyline_rule_{name}{suffix}", meaning, labels=["rule", "agent", "tier"]
            )
            for each in standings:
                for line in each.lines:
                    if line.unit == unit and (number := getattr(line, name)) is not None:
                        family.add_metric([each.rule, each.agent or "", line.tier], number * factor)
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
