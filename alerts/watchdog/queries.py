"""What a node's watcher reads from Postgres, and leaves there. Every function waits for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from alerts.core.evaluator import Decision, Reason, Standing, Tier
from alerts.delivery import queue
from alerts.delivery.senders import Address, Body
from alerts.incidents import evaluate, lock
from alerts.metrics.gauges import EVALUATION
from alerts.metrics.registry import METRICS, MONITORING_DOWN
from alerts.models import Delivery, Destination, Incident, Rule, Silence
from alerts.models.destinations import environment_name
from monitoring.models import Routine


@dataclass(frozen=True)
class CachedDestination:
    name: str
    audience: str
    backup_seconds: float = 0.0
    address: Address | None = None  # none if it is the environment's


@dataclass(frozen=True)
class WatchdogConfig:
    """With its defaults, it is what a node goes by that has never reached Postgres."""

    limit_seconds: float | None = METRICS[MONITORING_DOWN].defaults["oncall_threshold"]
    contacts: Sequence[CachedDestination] = tuple(
        CachedDestination(environment_name(audience), audience)
        for audience in (Tier.ONCALL, Tier.OPS)
    )
    silences: Sequence[Sequence[float]] = ()  # each one's start and end
    own_runbook: str = ""

    def silenced(self, now: float) -> bool:
        return any(start <= now < end for start, end in self.silences)


@dataclass(frozen=True)
class SentMessage:
    """A message that a node has sent, and that is not in Postgres yet."""

    to: str
    body: Body

    def __post_init__(self) -> None:
        if missing := {"id", "at", "audience", "state", "tier", "summary"} - self.body.keys():
            raise ValueError(f"The message lacks {sorted(missing)}.")


@dataclass(frozen=True)
class Poll:
    ran_at: datetime | None
    orders: WatchdogConfig
    incident: int | None = None
    acknowledged: bool = False
    told: frozenset[str] = frozenset()


def look(alarm: str | None, ran_at: datetime | None) -> Poll:
    """With an `alarm`, it opens the incident, unless an evaluation has followed `ran_at`."""
    now, rule = timezone.now(), Rule.objects.get(key=MONITORING_DOWN)
    latest = Routine.objects.filter(name=EVALUATION).values_list("ran_at", flat=True).first()
    silences = Silence.objects.filter(ends_at__gt=now)
    orders = WatchdogConfig(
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
        silences=[
            [s.starts_at.timestamp(), s.ends_at.timestamp()] for s in silences if s.covers(rule)
        ],
        own_runbook=rule.own_runbook,
    )
    if alarm is None or latest != ran_at:
        return Poll(latest, orders)
    incident = _incident(alarm, now)
    told = frozenset(incident.deliveries.values_list("destination_name", flat=True))
    return Poll(latest, orders, incident.pk, incident.acknowledged_at is not None, told)


@transaction.atomic
def file(destination_name: str, body: Body) -> None:
    """Records a message that a node has sent, so that its all-clear follows."""
    lock.take()
    destination = Destination.objects.filter(name=destination_name).first()
    if destination is None or Delivery.objects.filter(message_id=body["id"]).exists():
        return
    at = datetime.fromisoformat(body["at"])
    # It may be over by now, under this number or, if Postgres was away, another node's.
    of_that_time = Incident.objects.filter(rule__key=MONITORING_DOWN, resolved_at__gte=at)
    incident = of_that_time.last() or _incident(body["summary"], at)
    delivery = queue.post(destination, incident, body, at)
    Delivery.objects.filter(id=delivery.pk).update(
        state=Delivery.Status.SENT, sent_at=at, attempts=1
    )
    Incident.objects.filter(id=incident.pk).update(settled=False)


def _incident(summary: str, at: datetime) -> Incident:
    found = Incident.objects.filter(rule__key=MONITORING_DOWN, resolved_at=None)
    if incident := found.first():
        return incident
    with transaction.atomic():
        lock.take()
        if incident := found.first():
            return incident
        rule = Rule.objects.get(key=MONITORING_DOWN)
        incident = Incident(rule=rule, opened_at=at, threshold=rule.oncall_threshold)
        decision = Decision(Standing(Tier.ONCALL, Tier.ONCALL), Reason.BREACHED)
        evaluate.move(incident, decision, summary, at)
        return incident
