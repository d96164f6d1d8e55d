"""Stores a week of each gauged rule's readings, so that a preview can replay them.

A sampled metric needs none, because its records can be replayed.
"""

import math
from datetime import datetime, timedelta

from alerts.core.timelines import GaugeReading
from alerts.models import Reading, Rule

PREVIEW_SPAN = timedelta(days=7)


def last(rule: Rule) -> Reading | None:
    return rule.readings.order_by("at").last() if rule.pk else None


def save(rule: Rule, reading: GaugeReading, previous: Reading | None, now: datetime) -> None:
    """Stores a reading if it differs from the previous one, and deletes those that are too old.

    Values are rounded up to whole units, so that a steady gauge adds no rows.
    """
    values = {tier: math.ceil(value) for tier, value in reading.values.items()}
    unproven = sorted(reading.unproven)
    if previous and (previous.values, previous.unproven) == (values, unproven):
        return
    Reading.objects.create(rule=rule, at=now, values=values, unproven=unproven)
    old = rule.readings.filter(at__lt=now - PREVIEW_SPAN)
    # The newest of the old readings stays, because it still holds at the start of the span.
    if newest_old := old.order_by("at").last():
        old.filter(at__lt=newest_old.at).delete()


def load(rule: Rule) -> list[GaugeReading]:
    rows = rule.readings.order_by("at").values_list("at", "values", "unproven")
    return [GaugeReading(at.timestamp(), values, frozenset(tiers)) for at, values, tiers in rows]
