"""Gathers from Postgres what the evaluator needs to know about one rule."""

from datetime import datetime, timedelta

from django.db.models import Max, Min

from alerts.evaluator import GOOD_SAMPLES_NEEDED, Readings, Tally
from alerts.models import Rule
from monitoring import figures
from monitoring.models import Sample

LONGEST_STRETCH = timedelta(hours=24)


def plain(rule: Rule, now: datetime) -> Tally:
    if rule.metric.samples is None:
        heap_mb = figures.heap_mb(now)
        return Tally() if heap_mb is None else Tally(1, heap_mb)
    return _tally(rule.metric.samples(None), _ago(now, rule.window_seconds), now)


def gather(rule: Rule, now: datetime) -> Readings:
    lines, samples = rule.policy().lines, rule.metric.judged
    data_since = _ago(now, rule.no_data_seconds)
    if rule.metric.samples is None:
        tally = plain(rule, now)
        has_data = Sample.objects.filter(as_of__gte=data_since).exists()
        return Readings(tally, dict.fromkeys(lines, tally), has_data)

    eased_at = rule.incidents.aggregate(at=Max("eased_at"))["at"]
    floor = max(filter(None, [eased_at, now - LONGEST_STRETCH]))
    by_minimum = {
        minimum: _stretched(samples(floor), rule, minimum, floor, now)
        for minimum in {line.minimum for line in lines.values()}
    }
    quiet_since = _ago(now, rule.quiet_seconds)
    lately = samples(quiet_since).filter(figures.in_window(quiet_since))
    worst = Max("value") if rule.metric.higher_is_worse else Min("value")
    proven = samples(None).exclude(rule.metric.unproven)
    newest = proven.filter(figures.in_window(data_since)).order_by("-started_at")
    latest = tuple(newest.values_list("value", flat=True)[:GOOD_SAMPLES_NEEDED])
    return Readings(
        plain=_tally(proven, _ago(now, rule.window_seconds), now),
        stretched={tier: by_minimum[line.minimum] for tier, line in lines.items()},
        has_data=bool(latest),
        latest=latest,
        worst_lately=lately.aggregate(worst=worst)["worst"],
    )


def _stretched(
    samples: figures.Samples, rule: Rule, minimum: int, floor: datetime, now: datetime
) -> Tally:
    """The window, made just long enough to hold the minimum."""
    # Live calls have no end yet, and Postgres sorts them first.
    ends = samples.filter(figures.in_window(floor)).order_by("-ended_at")
    reach = filter(None, ends.values_list("ended_at", flat=True)[:minimum])
    return _tally(samples, max(floor, min([_ago(now, rule.window_seconds), *reach])), now)


def _tally(samples: figures.Samples, since: datetime, now: datetime) -> Tally:
    return Tally(*figures.count_and_total(samples, since), (now - since).total_seconds())


def _ago(now: datetime, seconds: float) -> datetime:
    return now - timedelta(seconds=seconds)
