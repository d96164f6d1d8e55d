"""The watchdog's poll of Postgres. It blocks, so the watchdog runs it on a thread of its own."""

from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from alerts.gauges.scope import EVALUATION
from alerts.incidents import monitoring_down
from alerts.metrics.registry import MONITORING_DOWN
from alerts.models import Destination, Rule, Silence
from alerts.watchdog.files import CachedDestination, WatchdogConfig
from monitoring.models import Routine


@dataclass(frozen=True)
class Poll:
    """What one poll found. The last three fields are set only while evaluation is stalled."""

    evaluated_at: datetime | None
    config: WatchdogConfig
    incident_id: int | None = None
    acknowledged: bool = False
    notified: frozenset[str] = frozenset()  # the destinations that any node has notified, by name


def poll(stall_summary: str | None, last_seen: datetime | None) -> Poll:
    """Reads the time of the latest evaluation, and the watchdog's configuration.

    Given a `stall_summary`, this also opens the incident, unless there has been an evaluation
    since the one at `last_seen`.
    """
    now = timezone.now()
    config = _config(now)
    latest = Routine.objects.filter(name=EVALUATION).values_list("ran_at", flat=True).first()
    if stall_summary is None or latest != last_seen:
        return Poll(latest, config)
    incident = monitoring_down.open_incident(stall_summary, now)
    notified = frozenset(incident.deliveries.values_list("destination_name", flat=True))
    return Poll(latest, config, incident.pk, incident.acknowledged_at is not None, notified)


def _config(now: datetime) -> WatchdogConfig:
    rule = Rule.objects.get(key=MONITORING_DOWN)
    silences = [each for each in Silence.objects.filter(ends_at__gt=now) if each.covers(rule)]
    return WatchdogConfig(
        limit_seconds=rule.oncall_threshold if rule.enabled else None,
        contacts=[
            CachedDestination(
                each.name,
                each.audience,
                each.backup_after_minutes * 60,
                None if each.from_environment else each.address,
            )
            for each in Destination.objects.filter(enabled=True)
        ],
        silences=[[each.starts_at.timestamp(), each.ends_at.timestamp()] for each in silences],
        own_runbook=rule.own_runbook,
    )
