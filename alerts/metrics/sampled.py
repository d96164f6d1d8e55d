"""Loads a sampled metric's rows from Postgres into a timeline, and finds their commonest cause."""

import math
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import (
    BooleanField,
    Count,
    ExpressionWrapper,
    F,
    FloatField,
    Func,
    Max,
    Min,
    QuerySet,
    Sum,
    Value,
)
from django.db.models.functions import Coalesce

from alerts.core.evaluator import GOOD_SAMPLES_NEEDED, Policy
from alerts.core.timelines import LONGEST_STRETCH_SECONDS, Sample, SampleTimeline, StreakTimeline
from alerts.metrics.registry import Sampled
from monitoring.figures.definitions import CALLS, WENT_WELL
from monitoring.figures.kinds import DisruptedShare, Duration, overlaps
from monitoring.models import Call, Outage

LONGEST_STRETCH = timedelta(seconds=LONGEST_STRETCH_SECONDS)


class Culprit(NamedTuple):
    """What most of a metric's bad samples have in common."""

    name: str  # the cause of their outages, or their value in the column that the figure blames
    samples: int
    leg: str = ""  # of the outages


def latest(
    metric: Sampled, agent_name: str | None, policy: Policy, now: datetime
) -> SampleTimeline:
    """Loads only as far back as an evaluation at `now` can look."""
    dated_by = metric.figure.source.dated_by
    rows = _rows(metric, agent_name).filter(**{f"{dated_by}__range": (now - LONGEST_STRETCH, now)})
    times = rows.order_by(f"-{dated_by}").values_list(dated_by, flat=True)
    if metric.streak:
        oldest = times.filter(value=0).values_list("started_at", flat=True)[:1]
    else:
        needed = max([GOOD_SAMPLES_NEEDED, *(each.minimum for each in policy.thresholds.values())])
        oldest = times.exclude(metric.alerting.unproven)[needed - 1 : needed]
    lately = now - timedelta(seconds=max(policy.window_seconds, policy.quiet_seconds))
    since = min(lately, next(iter(oldest), now - LONGEST_STRETCH))
    return load(metric, agent_name, policy, since, GOOD_SAMPLES_NEEDED)


def load(
    metric: Sampled,
    agent_name: str | None,
    policy: Policy,
    since: datetime,
    most_good_calls: int | None = None,
) -> SampleTimeline:
    """Loads every sample from `since` on."""
    figure = metric.figure
    rows = _rows(metric, agent_name).filter(figure.in_window(since))
    time = _epoch(figure.source.dated_by)
    proven = ExpressionWrapper(~metric.alerting.unproven, BooleanField())
    if metric.streak:
        spans = rows.values_list(_epoch("started_at"), time, "value")
        return StreakTimeline(
            policy, [Sample(start, end, value, end, end) for start, end, value in spans]
        )
    if isinstance(figure, DisruptedShare):
        found = _with_their_outages(rows, proven)
    else:
        found = [
            Sample.at(*row) for row in rows.values_list(time, "value", proven).iterator(10_000)
        ]
    good_calls: list[float] = []
    if rows.model is Outage:
        well = CALLS.rows(agent_name).filter(CALLS.dated(since), outcome__in=WENT_WELL)
        ends = well.order_by("-ended_at").values_list(_epoch("ended_at"), flat=True)
        good_calls = list(ends[:most_good_calls])
    return SampleTimeline(policy, found, good_calls)


def culprit(
    metric: Sampled, agent_name: str | None, since: datetime, cutoff: datetime | None
) -> Culprit | None:
    """Finds what is commonest among the bad samples. For a duration, what took the most time."""
    figure = metric.figure
    bad = _rows(metric, agent_name).filter(figure.in_window(since), figure.bad)
    if metric.alerting.blame:
        column, _ = metric.alerting.blame
        names = bad.values_list(column).annotate(samples=Count("pk"))
        top = names.order_by("-samples", column).first()
        return Culprit(*top) if top else None
    outages: QuerySet[Any]
    if bad.model is Outage:
        outages, samples = bad, Count("pk")
    elif bad.model is Call:
        outages = Outage.objects.filter(call__in=bad.values("pk"))
        samples = Count("call", distinct=True)
    else:
        return None
    outages = outages.filter(overlaps(cutoff)) if cutoff else outages
    weight = Sum("value") if isinstance(figure, Duration) and bad.model is Outage else samples
    causes = outages.values("leg", "cause").annotate(samples=samples, weight=weight)
    top = causes.order_by("-weight", "cause").first()
    return Culprit(top["cause"], top["samples"], top["leg"]) if top else None


def _rows(metric: Sampled, agent_name: str | None) -> QuerySet[Any]:
    """Returns the figure's samples, with any part of their value that the rule excuses removed."""
    rows = metric.figure.samples(agent_name)
    if metric.alerting.excused:
        rows = rows.annotate(value=F("value") - metric.alerting.excused[0])
    return rows


def _with_their_outages(calls: QuerySet[Any], proven: Any) -> list[Sample]:
    """Returns a sample for each call, which turns bad when its first outage is detected."""
    rows = (
        calls.values("pk")
        .annotate(
            bad_from=Min(_epoch("outages__detected_at")),
            bad_to=Max(_epoch_or_never("outages__ended_at")),
        )
        .values_list(
            _epoch("started_at"), _epoch_or_never("ended_at"), "bad_from", "bad_to", proven
        )
    )
    # An outage's times are clamped to its call's, because nodes' clocks differ and because a call's
    # end is backdated to the end of its last stream.
    return [
        Sample(start, max(start, end), 0.0, start, start, is_proven)
        if bad_from is None
        else Sample(start, max(start, end), 1.0, max(start, min(bad_from, end)), min(bad_to, end))
        for start, end, bad_from, bad_to, is_proven in rows.iterator(10_000)
    ]


def _epoch(field: str) -> Func:
    return Func(F(field), template="date_part('epoch', %(expressions)s)", output_field=FloatField())


def _epoch_or_never(field: str) -> Func:
    return Coalesce(_epoch(field), Value(math.inf))
