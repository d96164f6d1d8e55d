"""Messages are rows first, and are sent from there: at least once, in order for each audience."""

import logging
from datetime import datetime, timedelta
from uuid import uuid4

from django.conf import settings
from django.utils import timezone

from alerts import webhook
from alerts.evaluator import Tier
from alerts.models import Delivery, Incident

logger = logging.getLogger(__name__)

AUDIENCES = (Tier.ONCALL, Tier.OPS)
# If a worker dies while it sends, another tries once this has passed.
CLAIM = timedelta(seconds=2 * webhook.TIMEOUT_SECONDS)
FIRST_RETRY_SECONDS = 2
LONGEST_RETRY_SECONDS = 60
GIVE_UP_AFTER = timedelta(hours=24)
# A receiver that is being deployed can refuse for a moment. One that goes on refusing a message
# must not hold up those behind it.
MOST_REFUSALS = 5


def post(
    incident: Incident, old: Tier | None, new: Tier | None, value: float | None, now: datetime
) -> None:
    """An audience hears of every change while the incident is at its tier or above, and gets its
    all-clear when the incident drops below."""
    lines = incident.rule.policy().lines
    for audience in AUDIENCES:
        firing = new is not None and new.rank >= audience.rank
        tier = new if firing else old
        if tier is None or tier.rank < audience.rank:
            continue
        message_id = uuid4()
        body = {
            "id": str(message_id),
            "incident": incident.pk,
            "rule": incident.rule.key,
            "tier": tier,
            "state": "firing" if firing else "resolved",
            "summary": incident.summary,
            "value": value,
            "threshold": lines[tier].threshold if tier in lines else None,
            "url": settings.CONFIG.public_url + incident.get_absolute_url(),
            "audience": audience,
            "reason": incident.reason,
            "at": now.isoformat(),
        }
        incident.deliveries.create(
            message_id=message_id, audience=audience, body=body, created_at=now, due_at=now
        )


def audiences_due(now: datetime) -> set[str]:
    due = Delivery.objects.filter(state=Delivery.State.PENDING, due_at__lte=now)
    return set(due.values_list("audience", flat=True))


def send_due(audience: str) -> float | None:
    """Sends until none is left or one fails. Returns the seconds until that one's retry."""
    pending = Delivery.objects.filter(audience=audience, state=Delivery.State.PENDING)
    while delivery := pending.first():
        now = timezone.now()
        unclaimed = pending.filter(id=delivery.pk, attempts=delivery.attempts, due_at__lte=now)
        delivery.attempts += 1
        if not unclaimed.update(attempts=delivery.attempts, due_at=now + CLAIM):
            return None
        if (retry_seconds := _attempt(delivery)) is not None:
            return retry_seconds
    return None


def _attempt(delivery: Delivery) -> float | None:
    url = settings.CONFIG.webhooks[delivery.audience]
    retry_seconds = None
    try:
        if not url:
            raise webhook.SendError(f"STEADYLINE_{delivery.audience.upper()}_WEBHOOK is not set")
        webhook.send(url, delivery.body)
    except webhook.SendError as error:
        logger.warning(
            "incident=%s %s was not told: %s", delivery.incident_id, delivery.audience, error
        )
        delivery.error = str(error)
        refused = error.refused and delivery.attempts >= MOST_REFUSALS
        if not url or refused or timezone.now() - delivery.created_at > GIVE_UP_AFTER:
            delivery.state = Delivery.State.FAILED
        else:
            backoff = min(FIRST_RETRY_SECONDS * 2 ** (delivery.attempts - 1), LONGEST_RETRY_SECONDS)
            retry_seconds = max(backoff, error.retry_after_seconds)
            delivery.due_at = timezone.now() + timedelta(seconds=retry_seconds)
    else:
        delivery.state, delivery.sent_at, delivery.error = Delivery.State.SENT, timezone.now(), ""
    delivery.save(update_fields=["state", "sent_at", "due_at", "error"])
    return retry_seconds
