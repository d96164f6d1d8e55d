"""Gathers what the evaluator needs to know about one rule at one time."""

import math
from datetime import datetime

from django.db.models import Max

from alerts.core.evaluator import Tier, Window
from alerts.core.timelines import GaugeReading, GaugeTimeline
from alerts.metrics import gauges, readings, sampled
from alerts.metrics.registry import GaugeMetric, SampledMetric
from alerts.models import Rule


class _Evidence:
    def __init__(self, rule: Rule, now: datetime) -> None:
        self.rule, self.policy, self.now = rule, rule.policy(), now
        past = rule.incidents.aggregate(at=Max("eased_at")) if rule.pk else {"at": None}
        # When the rule last stepped down or resolved. Trouble before then no longer counts.
        self.cutoff_at: datetime | None = past["at"]
        self.cutoff = self.cutoff_at.timestamp() if self.cutoff_at else -math.inf

    def crosses(self, value: float | None, tier: Tier) -> bool:
        return value is not None and self.policy.crosses(value, tier)


class SampleEvidence(_Evidence):
    """The recent samples of a sampled metric."""

    def __init__(self, rule: Rule, metric: SampledMetric, now: datetime) -> None:
        super().__init__(rule, now)
        self.metric = metric
        self.timeline = sampled.latest(metric, rule.agent_name, self.policy, now)

    def plain(self, tier: Tier) -> Window:
        """Returns the rule's own window, with no stretching."""
        return self.timeline.plain(self.now.timestamp())


class GaugeEvidence(_Evidence):
    """What a gauged metric reads now, for each tier."""

    def __init__(self, rule: Rule, metric: GaugeMetric, now: datetime) -> None:
        super().__init__(rule, now)
        scope = gauges.Scope(now, rule.window_seconds, self.cutoff_at, rule.agent_name)
        reads = {tier: metric.gauge(tier).read for tier in Tier}
        results = {read: read(scope) for read in set(reads.values())}
        self.findings = {tier: found for tier in Tier if (found := results[reads[tier]])}
        self.last_saved = readings.last(rule)
        values = {tier: found.value for tier, found in self.findings.items()}
        unproven = frozenset(tier for tier, found in self.findings.items() if not found.proven)
        # An empty reading is dated when the data stopped, because the no-data time runs from then.
        last = self.last_saved
        at = last.at if last and not (values or last.values) else now
        self.reading = GaugeReading(at.timestamp(), values, unproven)
        self.timeline = GaugeTimeline(self.policy, [self.reading])

    def plain(self, tier: Tier) -> Window:
        return self.timeline.stretched(tier, self.cutoff, self.now.timestamp())


Evidence = SampleEvidence | GaugeEvidence


def gather(rule: Rule, now: datetime) -> Evidence:
    metric = rule.metric
    if isinstance(metric, SampledMetric):
        return SampleEvidence(rule, metric, now)
    return GaugeEvidence(rule, metric, now)
