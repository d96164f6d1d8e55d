"""Previews: what a rule would have done in the last week.

That takes seconds to work out, so the admin stores a request and the worker answers it.
"""

from collections import Counter
from datetime import datetime, timedelta

from django.db import transaction
from django.template.defaultfilters import pluralize

from alerts.core import replay
from alerts.core.evaluator import Tier
from alerts.core.timelines import GaugeTimeline, SampleTimeline
from alerts.metrics import readings, sampled
from alerts.metrics.readings import PREVIEW_SPAN
from alerts.metrics.registry import METRICS, GaugeMetric, SampledMetric
from alerts.models import Preview, Rule
from common.formatting import duration

KEPT_FOR = timedelta(minutes=5)

_FIELDS = [field.attname for field in Rule._meta.concrete_fields]


def ask(rule: Rule, now: datetime) -> Preview:
    """Stores a request for a preview of a rule, which need not be saved."""
    Preview.objects.filter(asked_at__lt=now - KEPT_FOR).delete()
    fields = {name: getattr(rule, name) for name in _FIELDS}
    return Preview.objects.create(fields=fields, asked_at=now)


def answer_next(now: datetime) -> None:
    """Answers the oldest request. Only one runs at a time, which leaves threads for the alerts."""
    with transaction.atomic():
        known = Preview.objects.filter(answer="", fields__key__in=list(METRICS))
        waiting = list(known.select_for_update().order_by("id"))
        if not waiting or any(each.started_at for each in waiting):
            return
        row = Preview.objects.filter(id=waiting[0].pk)
        row.update(started_at=now)
    answer = "The preview failed. The worker's log has the reason."
    try:
        fields = {name: value for name, value in waiting[0].fields.items() if name in _FIELDS}
        answer = compare(Rule(**fields), now)
    finally:
        row.update(answer=answer)


def compare(rule: Rule, now: datetime) -> str:
    """Says how often the rule would have alerted, beside how often its saved version would."""
    start = now - PREVIEW_SPAN
    span, notes = f"{PREVIEW_SPAN.days} days", ["Joining and silences are left out."]
    saved = Rule.objects.filter(id=rule.pk).first()
    if isinstance(rule.metric, GaugeMetric):
        first = saved.readings.order_by("at").first() if saved else None
        if saved is None or first is None:
            return "This figure is kept from when its rule is saved, so there is nothing to replay."
        if first.at > start:
            span = duration((now - first.at).total_seconds())
        if rule.window_seconds != saved.window_seconds:
            notes.append("So is the new window: this figure was kept with the old one.")
    new, old = _count(rule, start, now), _count(saved, start, now) if saved else None

    def times(tier: Tier, noun: str) -> str:
        words = f"{new[tier]} {noun}{pluralize(new[tier])}"
        if old is None:
            return words
        return words + (", as now" if old[tier] == new[tier] else f" instead of {old[tier]}")

    return " ".join(
        [
            f"In the last {span} this would have paged {times(Tier.ONCALL, 'time')}.",
            f"It would have told ops {times(Tier.OPS, 'time')},",
            f"and recorded {times(Tier.RECORD, 'incident')}.",
            *notes,
        ]
    )


def _count(rule: Rule, start: datetime, now: datetime) -> Counter[Tier]:
    policy, metric = rule.policy(), rule.metric
    timeline: SampleTimeline | GaugeTimeline
    if isinstance(metric, SampledMetric):
        timeline = sampled.load(metric, rule.agent_name, policy, start)
    else:
        timeline = GaugeTimeline(policy, readings.load(rule))
    return replay.count(policy, timeline, start.timestamp(), now.timestamp())
