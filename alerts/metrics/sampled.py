"""Reads a sampled metric's calls and outages from Postgres."""

import math
from datetime import datetime, timedelta
from typing import Any

from django.db.models import (
    BooleanField,
    Count,
    Exists,
    ExpressionWrapper,
    F,
    FloatField,
    Func,
    Max,
    Min,
    OuterRef,
    Q,
    QuerySet,
    Sum,
    Value,
)
from django.db.models.functions import Coalesce

from alerts.core.evaluator import GOOD_SAMPLES_NEEDED, Policy
from alerts.core.series import LONGEST_STRETCH_SECONDS, Sample, Series, Streak
from alerts.metrics.registry import Sampled
from monitoring.figures import current
from monitoring.models import Call, Outage

LONGEST_STRETCH = timedelta(seconds=LONGEST_STRETCH_SECONDS)


def latest(metric: Sampled, agent_name: str | None, policy: Policy, now: datetime) -> Series:
    """Just what an evaluation at `now` can look at."""
    rows = _rows(metric, agent_name).filter(ended_at__range=(now - LONGEST_STRETCH, now))
    ends = rows.order_by("-ended_at").values_list("ended_at", flat=True)
    if metric.streak:
        reach = ends.filter(value=0).values_list("started_at", flat=True)[:1]
    else:
        needed = max([GOOD_SAMPLES_NEEDED, *(line.minimum for line in policy.lines.values())])
        reach = ends.exclude(metric.unproven)[needed - 1 : needed]
    lately = now - timedelta(seconds=max(policy.window_seconds, policy.quiet_seconds))
    since = min(lately, next(iter(reach), now - LONGEST_STRETCH))
    return series(metric, agent_name, policy, since, GOOD_SAMPLES_NEEDED)


def series(
    metric: Sampled,
    agent_name: str | None,
    policy: Policy,
    since: datetime,
    most_witnesses: int | None = None,
) -> Series:
    rows = _rows(metric, agent_name).filter(current.in_window(since))
    proven = ExpressionWrapper(~metric.unproven, BooleanField())
    if metric.streak:
        spans = rows.values_list(_epoch("started_at"), _epoch("ended_at"), "value")
        return Streak(policy, [Sample(start, end, value, end, end) for start, end, value in spans])
    if metric.live:
        found = _with_their_outages(rows, proven)
    else:
        points = rows.values_list(_epoch("ended_at"), "value", proven)
        found = [Sample.at(*row) for row in points.iterator(10_000)]
    witnesses: list[float] = []
    if rows.model is Outage:
        well = Call.objects.filter(outcome__in=current.WENT_WELL, ended_at__gte=since)
        well = well.filter(_of(agent_name, "agent_name")).order_by("-ended_at")
        witnesses = list(well.values_list(_epoch("ended_at"), flat=True)[:most_witnesses])
    return Series(policy, found, witnesses)


def behind(metric: Sampled, during: Q) -> Q:
    """Of calls: those that made the figure worse than perfect."""
    bad = metric.samples().filter(metric.bad(), during)
    return Q(Exists(bad.filter(**{"call" if bad.model is Outage else "pk": OuterRef("pk")})))


def blame(metric: Sampled, agent_name: str | None, since: datetime, floor: datetime | None) -> str:
    """The commonest cause, such as "8 on the model leg, close 1011"."""
    bad = _bad(metric, agent_name, since).order_by()
    if metric.blame:
        causes = bad.values(cause_is=F(metric.blame)).annotate(calls=Count("pk"))
        top = causes.order_by("-calls", "cause_is").first()
        return f"{top['cause_is']} in {top['calls']:,}".replace("_", " ") if top else ""
    outages: QuerySet[Any] = (
        bad if bad.model is Outage else Outage.objects.filter(call__in=bad.values("pk"))
    )
    outages = outages.filter(current.in_window(floor)) if floor else outages
    times = Count("pk") if bad.model is Outage else Count("call", distinct=True)
    weight = Sum("value") if metric.unit == "s" else times
    causes = outages.values("leg", "cause").annotate(times=times, weight=weight)
    top = causes.order_by("-weight", "cause").first()
    return (
        f"{top['times']:,} on the {top['leg']} leg, {top['cause']}".replace("_", " ") if top else ""
    )


def _rows(metric: Sampled, agent_name: str | None) -> current.Samples:
    rows = metric.samples()
    return rows.filter(
        _of(agent_name, "call__agent_name" if rows.model is Outage else "agent_name")
    )


def _bad(metric: Sampled, agent_name: str | None, since: datetime) -> current.Samples:
    rows = _rows(metric, agent_name).filter(current.in_window(since))
    return rows.filter(metric.bad())


def _with_their_outages(calls: current.Samples, proven: Any) -> list[Sample]:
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
    # Nodes' clocks differ, and a call is dated as ended when its stream was, so times are clamped.
    return [
        Sample(start, max(start, end), 0.0, start, start, is_proven)
        if bad_from is None
        else Sample(start, max(start, end), 1.0, max(start, min(bad_from, end)), min(bad_to, end))
        for start, end, bad_from, bad_to, is_proven in rows.iterator(10_000)
    ]


def _of(agent_name: str | None, field: str) -> Q:
    return Q() if agent_name is None else Q(**{field: agent_name})


def _epoch(field: str) -> Func:
    return Func(F(field), template="date_part('epoch', %(expressions)s)", output_field=FloatField())


def _epoch_or_never(field: str) -> Func:
    return Coalesce(_epoch(field), Value(math.inf))
