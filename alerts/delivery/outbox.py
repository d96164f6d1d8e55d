"""Messages are rows first, and are sent from there: at least once, and in order for each
destination."""

import logging
from datetime import datetime, timedelta

from django.db import connection, transaction
from django.db.models.functions import Coalesce
from django.utils import timezone

from alerts.core.notifications import AlertState
from alerts.delivery import queue, senders
from alerts.models import Delivery, Destination

logger = logging.getLogger(__name__)

# If a worker dies while it sends, another tries once this has passed.
CLAIM = timedelta(seconds=senders.DEADLINE_SECONDS + 3)
FIRST_RETRY_SECONDS = 2
LONGEST_RETRY_SECONDS = 60
GIVE_UP_AFTER = timedelta(hours=24)
# A receiver that is being deployed can refuse for a moment. One that goes on refusing a message
# must not hold up those behind it.
MOST_REFUSALS = 5

_PENDING = Delivery.objects.filter(state=Delivery.Status.PENDING)


def destinations_waiting() -> set[int | None]:
    return set(_PENDING.values_list("destination", flat=True))


def retry_seconds(attempts: int, error: senders.SendError) -> float:
    backoff = min(FIRST_RETRY_SECONDS * 2 ** min(attempts - 1, 10), LONGEST_RETRY_SECONDS)
    return float(max(backoff, error.retry_after_seconds))


def send_due(destination_id: int | None) -> float | None:
    """Sends until none is left or one has to wait. Returns the seconds that it has to."""
    pending = _PENDING.filter(destination=destination_id).select_related("destination")
    while delivery := pending.first():
        if delivery.destination and not delivery.destination.is_known:
            break
        now = timezone.now()
        unclaimed = pending.filter(id=delivery.pk, attempts=delivery.attempts)
        if reason := _reason_to_skip(delivery):
            unclaimed.update(state=Delivery.Status.SKIPPED, error=reason)
        elif delivery.due_at > now:
            return (delivery.due_at - now).total_seconds()
        elif unclaimed.update(attempts=delivery.attempts + 1, due_at=now + CLAIM):
            delivery.attempts += 1
            _attempt(delivery)
    return None


def post_test(destination: Destination, who: str, now: datetime) -> Delivery:
    """Queues a test message. PagerDuty also gets its all-clear, so that no alert stays open."""
    body = queue.blank("test", "Steadyline", destination.audience, f"test/{now:%s}", now)
    words = f"A test from {who}. If you can read this, {destination} works."
    body |= {"summary": words, "reason": "test"}
    retry_now(destination, now)
    delivery = queue.post(destination, None, body, now)
    if destination.kind == "pagerduty":
        over = queue.blank("test", "Steadyline", destination.audience, "", now)
        over |= {"state": AlertState.RESOLVED, "reason": "test", "dedup_key": body["dedup_key"]}
        queue.post(destination, None, over, now)
    return delivery


def retry_now(destination: Destination, now: datetime) -> None:
    """Makes the messages that wait for a retry due now. One that is being sent is left alone."""
    _PENDING.filter(destination=destination).exclude(error="").update(due_at=now)


def _reason_to_skip(delivery: Delivery) -> str:
    destination = delivery.destination
    if destination is None:
        return "the destination was deleted"
    if (
        not destination.enabled
        and delivery.incident_id
        and delivery.body["state"] != AlertState.RESOLVED
    ):
        return "the destination was switched off"
    if delivery.incident_id and delivery.body["state"] != AlertState.FIRING:
        earlier = destination.deliveries.filter(incident=delivery.incident_id, id__lt=delivery.pk)
        if not earlier.filter(
            state__in=[Delivery.Status.SENT, Delivery.Status.UNCONFIRMED]
        ).exists():
            return "it was never told of the incident"
    return ""


def _attempt(delivery: Delivery) -> None:
    destination = delivery.destination
    assert destination is not None
    mine = Delivery.objects.filter(id=delivery.pk, attempts=delivery.attempts)
    row = Destination.objects.filter(id=destination.pk)
    mine.update(error="")
    if not connection.in_atomic_block:
        connection.close()  # or each slow destination would hold a connection
    try:
        if not destination.address.url:
            raise senders.SendError(f"{destination} is not set", refused=True)
        senders.send(destination.address, delivery.body)
    except senders.SendError as error:
        logger.warning("incident=%s %s was not told: %s", delivery.incident_id, destination, error)
        now = timezone.now()
        is_test = delivery.incident_id is None
        refused = error.final or (error.refused and delivery.attempts >= MOST_REFUSALS)
        gave_up = refused or now - delivery.created_at > GIVE_UP_AFTER
        retry_at = now + timedelta(seconds=retry_seconds(delivery.attempts, error))
        with transaction.atomic():
            if gave_up or is_test:
                state = Delivery.Status.UNCONFIRMED if error.final else Delivery.Status.FAILED
                mine.update(state=state, error=str(error), due_at=now)
            else:
                mine.update(error=str(error), due_at=retry_at)
            row.update(error=str(error), error_at=now)
            if not is_test:  # whoever sent a test is looking at its result
                row.update(failing_since=Coalesce("failing_since", now))
            if gave_up and not is_test:
                row.update(gave_up=True)
    else:
        now = timezone.now()
        with transaction.atomic():
            _PENDING.filter(id=delivery.pk).update(
                state=Delivery.Status.SENT, sent_at=now, error=""
            )
            row.update(sent_at=now, failing_since=None, gave_up=False)
            if destination.gave_up:
                _retry_all_clears(destination, now)


def _retry_all_clears(destination: Destination, now: datetime) -> None:
    """Queues the all-clears that failed again, or their alerts would stay open there for ever."""
    sent = destination.deliveries.exclude(incident=None)
    for failed in sent.filter(state=Delivery.Status.FAILED, body__state=AlertState.RESOLVED):
        if not sent.filter(id__gt=failed.pk, body__dedup_key=failed.body.get("dedup_key")).exists():
            again = {
                "state": Delivery.Status.PENDING,
                "attempts": 0,
                "created_at": now,
                "due_at": now,
            }
            sent.filter(id=failed.pk).update(**again)
