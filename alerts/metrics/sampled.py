"""Loads a sampled metric's rows from Postgres into a timeline, and finds their commonest cause."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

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
from alerts.metrics.registry import SampledMetric
from bridge import causes
from monitoring.figures.definitions import CALLS, WENT_WELL
from monitoring.figures.kinds import DisruptedShare, Duration, overlaps
from monitoring.models import Outage

T = TypeVar("T")

LONGEST_STRETCH = timedelta(seconds=LONGEST_STRETCH_SECONDS)


class Culprit(NamedTuple):
    """What most of a metric's bad samples have in common."""

    name: str  # the cause of their outages, or their value in the column that the figure blames
    samples: int
    leg: str = ""  # of the outages


def latest(
    metric: SampledMetric, agent_name: str | None, policy: Policy, now: datetime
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
    metric: SampledMetric,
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
    metric: SampledMetric, agent_name: str | None, since: datetime, cutoff: datetime | None
) -> Culprit | None:
    """Finds what is commonest among the bad samples. For a duration, what took the most time.

    Causes that have the same words in a message count as one.
    """
    figure = metric.figure
    bad = _rows(metric, agent_name).filter(figure.in_window(since), figure.bad)
    if metric.alerting.blame:
        column, _ = metric.alerting.blame
        counts = bad.values_list(column).annotate(samples=Count("pk")).order_by(column)
        names, samples = _heaviest(counts, _cause_words if column == "cause" else str)
        return Culprit(names[0], int(samples)) if names else None
    if not metric.alerting.blames_outages:
        return None
    outages: QuerySet[Any]
    if bad.model is Outage:
        outages, count = bad, Count("pk")
    else:
        outages = Outage.objects.filter(call__in=bad.values("pk"))
        count = Count("call", distinct=True)
    outages = outages.filter(overlaps(cutoff)) if cutoff else outages
    weight = Sum("value") if isinstance(figure, Duration) and bad.model is Outage else count
    rows = outages.values_list("cause", "leg").annotate(samples=count, weight=weight)
    found = {(cause, leg): numbers for cause, leg, *numbers in rows.order_by("cause", "leg")}
    weights = ((key, amount) for key, (_, amount) in found.items())
    keys, _ = _heaviest(weights, lambda key: (_cause_words(key[0]), key[1]))
    if not keys:
        return None
    cause, leg = keys[0]
    if len(keys) == 1:
        return Culprit(cause, found[cause, leg][0], leg)
    # The counts cannot be added up, because one call may have had outages with several causes.
    alike = outages.filter(leg=leg, cause__in=[each for each, _ in keys])
    return Culprit(cause, alike.aggregate(samples=count)["samples"], leg)


def _heaviest(
    weights: Iterable[tuple[T, float]], group_of: Callable[[T], Hashable]
) -> tuple[list[T], float]:
    """Groups some weighted keys, and returns the keys and the weight of the heaviest group."""
    groups: dict[Hashable, dict[T, float]] = defaultdict(dict)
    for key, weight in weights:
        groups[group_of(key)][key] = weight
    top = max(groups.values(), key=lambda group: sum(group.values()), default={})
    return list(top), sum(top.values())


def _cause_words(cause: str) -> str:
    """Returns the same text for all the causes that a message does not tell apart."""
    is_missed_call = cause.startswith(causes.NEVER_REACHED_PREFIX)
    return causes.NEVER_REACHED_PREFIX if is_missed_call else causes.meaning(cause).words


def _rows(metric: SampledMetric, agent_name: str | None) -> QuerySet[Any]:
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
