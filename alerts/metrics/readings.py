"""Stores a week of each gauge's readings, so that a preview can replay them.

A sampled metric needs none, because its records can be replayed. Nor does a gauge with a `history`.
"""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, QuerySet

from alerts.core.timelines import GaugeReading
from alerts.models import Reading, Watch

PREVIEW_SPAN = timedelta(days=7)


def rounded(values: Mapping[str, float]) -> dict[str, int]:
    """Rounds values up to whole units, so that a steady gauge adds no rows."""
    return {tier: math.ceil(value) for tier, value in values.items()}


def save(changed: Iterable[tuple[Watch, GaugeReading]], now: datetime) -> None:
    Reading.objects.bulk_create(
        Reading(
            rule=watch.rule,
            for_agent=watch.for_agent,
            at=now,
            values=rounded({str(tier): value for tier, value in reading.values.items()}),
            unproven=sorted(reading.unproven),
        )
        for watch, reading in changed
    )


def expired(now: datetime) -> QuerySet[Reading]:
    """Selects the old readings, except each watch's newest, which still holds after them."""
    old = Reading.objects.filter(at__lt=now - PREVIEW_SPAN)
    later = old.filter(
        rule=OuterRef("rule"), for_agent=OuterRef("for_agent"), at__gt=OuterRef("at")
    )
    return old.filter(Exists(later))


def load(watch: Watch) -> list[GaugeReading]:
    stored = watch.rule.readings.filter(for_agent=watch.for_agent).order_by("at")
    rows = stored.values_list("at", "values", "unproven")
    return [GaugeReading(at.timestamp(), values, frozenset(tiers)) for at, values, tiers in rows]
