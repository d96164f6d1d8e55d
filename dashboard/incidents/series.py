"""Reads what a rule watches at each step of a span of time, for one agent or tool, or for all."""

import math
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import (
    Count,
    F,
    FloatField,
    Func,
    IntegerField,
    Max,
    Q,
    QuerySet,
    Sum,
    TextField,
    Value,
)
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Least

from alerts.core.evaluator import Tier
from alerts.metrics.registry import GaugeMetric, History, SampledMetric
from alerts.models import Watch
from monitoring.figures import rollups
from monitoring.figures.facts import Sums
from monitoring.figures.kinds import LONGEST_CALL, DisruptedShare
from monitoring.models import Call


class Steps(NamedTuple):
    """A span of time in equal steps. The last step may be cut short."""

    since: datetime
    until: datetime
    step: timedelta

    @property
    def length(self) -> int:
        return math.ceil((self.until - self.since) / self.step)

    def index_of(self, time: Any) -> Func:
        """Returns an ORM expression for the index of the step that holds a time."""
        seconds = f"date_part('epoch', %(expressions)s) - {self.since.timestamp()}"
        template = f"floor(({seconds}) / {self.step.total_seconds()})::int"
        return Func(time, template=template, output_field=IntegerField())


class Point(NamedTuple):
    value: float
    samples: int | None = None  # behind a rate or a mean


def of_samples(watch: Watch, metric: SampledMetric, steps: Steps) -> dict[int, Point]:
    """Returns the figure in each step that has samples, by its index."""
    figure, (_, agent, tool) = metric.figure, watch.subject
    if metric.streak:
        return dict(_longest_runs(_rows(watch, metric, steps), figure.source.dated_by))
    is_long = not steps.step % rollups.PERIOD and not figure.source.is_sparse
    if is_long and figure.is_rolled_up and not tool:
        found = rollups.read(*steps, agent or None, figure.facts)
        measured = {index: figure.from_sums(Sums(values)) for index, values in found.items()}
        return {i: Point(m.value, m.samples) for i, m in measured.items() if m.value is not None}
    value = F("value") - metric.alerting.excused[0] if metric.alerting.excused else F("value")
    sums = _rows(watch, metric, steps).values_list("step").annotate(n=Count("*"), total=Sum(value))
    return {index: Point(total / samples, samples) for index, samples, total in sums}


def of_gauge(watch: Watch, metric: GaugeMetric, tier: Tier, steps: Steps) -> dict[int, Point]:
    """Returns the highest reading that held in each step, by its index."""
    changes, holding = (
        _replayed(watch, metric.history, tier, steps)
        if metric.history
        else _stored(watch, tier, steps)
    )
    points = {}
    # A rule that is switched off is not read, so its last reading does not go on holding.
    for index in range(steps.length if watch.rule.is_on else max(changes, default=-1) + 1):
        highest, last = changes.get(index, (None, holding))
        if values := [each for each in (holding, highest) if each is not None]:
            points[index] = Point(max(values))
        holding = last
    return points


def _rows(watch: Watch, metric: SampledMetric, steps: Steps) -> QuerySet[Any]:
    """Returns the samples, each with its `step`. A call that is still going on is in the last."""
    figure, (_, agent, tool) = metric.figure, watch.subject
    rows, during = figure.samples(agent or None), figure.source.dated(steps.since, steps.until)
    time: Any = F(figure.source.dated_by)
    if isinstance(figure, DisruptedShare):
        during |= Q(ended_at=None, started_at__lt=steps.until)
        time = Least(time, Value(steps.until - timedelta(milliseconds=1)))
    if agent:
        started = f"{'' if rows.model is Call else 'call__'}started_at__range"
        rows = rows.filter(**{started: (steps.since - LONGEST_CALL, steps.until)})
    if tool:
        rows = rows.filter(**{metric.alerting.for_each: tool})
    return rows.filter(during).annotate(step=steps.index_of(time))  # type: ignore[no-any-return]


def _longest_runs(rows: QuerySet[Any], dated_by: str) -> Iterator[tuple[int, Point]]:
    """Yields the longest run of bad samples in each step, with those that led into the step."""
    digits = Func(
        ArrayAgg(Cast("value", IntegerField()), order_by=dated_by),
        Value(""),
        function="array_to_string",
        output_field=TextField(),
    )
    carried = 0
    for index, marks in rows.values_list("step").annotate(marks=digits).order_by("step"):
        runs = [len(run) for run in re.split("0+", marks)]
        runs[0] += carried if runs[0] else 0
        carried = runs[-1]
        yield index, Point(max(runs))


# For each step in which a gauge changed, its highest and its last value; and its value before them.
_Changes = tuple[dict[int, tuple[float | None, float | None]], float | None]


def _stored(watch: Watch, tier: Tier, steps: Steps) -> _Changes:
    readings = watch.rule.readings.filter(for_agent=watch.for_agent).annotate(
        value=Cast(KT(f"values__{tier}"), FloatField())
    )
    before = readings.filter(at__lte=steps.since).order_by("-at").values_list("value", flat=True)
    last = Func(
        ArrayAgg("value", order_by="-at"),
        template="(%(expressions)s)[1]",
        output_field=FloatField(),
    )
    during = readings.filter(at__gt=steps.since, at__lt=steps.until)
    rows = during.values_list(steps.index_of("at")).annotate(highest=Max("value"), last=last)
    return {index: (highest, last) for index, highest, last in rows}, before.first()


def _replayed(watch: Watch, history: History, tier: Tier, steps: Steps) -> _Changes:
    agent, since = watch.subject.agent or None, steps.since.timestamp()
    changes: dict[int, tuple[float | None, float | None]] = {}
    for timeline in history(watch.rule.policy(), [agent], steps.since, steps.until):
        for at in sorted(t for t in timeline.change_times() if t >= since):
            index = int((at - since) // steps.step.total_seconds())
            value = timeline.stretched(tier, since, at).value
            known = [each for each in (changes.get(index, (None,))[0], value) if each is not None]
            changes[index] = (max(known, default=None), value)
    return changes, None
