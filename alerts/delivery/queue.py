"""Writes to the outbox whatever each destination has yet to be told."""

from collections.abc import Sequence
from datetime import datetime
from uuid import uuid4

from django.conf import settings
from yarl import URL

from alerts import links
from alerts.core.evaluator import Reason, Tier
from alerts.core.notifications import (
    Alert,
    AlertState,
    LastMessage,
    Notification,
    next_notification,
)
from alerts.delivery.senders import Body
from alerts.metrics.registry import MONITORING_DOWN
from alerts.models import Delivery, Destination, Incident
from common.formatting import clock, duration

ALL_CLEAR_FIELDS = ("summary", "reason", "value", "threshold")


def queue(
    incident: Incident,
    members: Sequence[Incident],
    destinations: Sequence[Destination],
    now: datetime,
) -> None:
    """`members` are the incidents in its page, if it has one."""
    if incident.peak_tier == Tier.RECORD:
        return
    newest = incident.deliveries.order_by("destination_id", "-id").distinct("destination_id")
    last_of = {delivery.destination_id: delivery for delivery in newest}
    for_ops = [] if incident.resolved_at or incident.tier == Tier.RECORD else [incident]
    for destination in destinations:
        last = last_of.get(destination.pk)
        # Whoever was told is owed the all-clear, even if its audience has been changed since.
        owed = last and last.body["state"] != AlertState.RESOLVED
        audience = Tier.read(last.audience if last and owed else destination.audience)
        subjects = members if audience is Tier.ONCALL else for_ops
        matter = _matter(subjects, audience) if subjects else None
        if matter and not destination.enabled:
            continue  # all that it can still be owed is an all-clear
        if matter and incident.rule.key == MONITORING_DOWN and not last:
            continue  # the nodes do that, and by now it is nearly over
        told = None if matter and _missed(last, destination) else _told(last)
        found = next_notification(
            matter, told, destination.backup_after_minutes * 60, now.timestamp()
        )
        if found:
            body = _body(incident, subjects, audience, found, last, destination, now)
            post(destination, incident, body, now)


def post(
    destination: Destination, incident: Incident | None, body: Body, now: datetime
) -> Delivery:
    return destination.deliveries.create(
        message_id=body["id"],
        incident=incident,
        destination_name=destination.name,
        audience=body["audience"],
        body=body,
        created_at=now,
        due_at=now,
    )


def blank(rule_key: str, title: str, audience: str, topic: object, now: datetime) -> Body:
    """A message with every key. Those of one `topic` are one alert to PagerDuty."""
    origin = settings.CONFIG.public_url
    return {
        "id": str(uuid4()),
        "incident": None,
        "rule": rule_key,
        "agent": None,
        "title": title,
        "tier": audience,
        "state": AlertState.FIRING,
        "summary": "",
        "value": None,
        "threshold": None,
        "url": links.overview_url(),
        "calls_url": None,
        "runbook_url": None,
        "acknowledge_url": None,
        "audience": audience,
        "reason": Reason.BREACHED,
        "joined": [],
        "renews": False,
        "dedup_key": f"steadyline/{URL(origin).host}/{audience}/{topic}",
        "at": now.isoformat(),
    }


def _matter(subjects: Sequence[Incident], audience: Tier) -> Alert:
    first = subjects[0]
    unheard = [each.unheard_since.timestamp() for each in subjects if each.unheard_since]
    repeats = [each.rule.repeat_minutes * 60 for each in subjects if each.rule.repeat_minutes]
    audible = [each for each in subjects if not each.silenced]
    return Alert(
        tier=Tier.read(first.tier),
        is_page=audience is Tier.ONCALL,
        unheard_since=min(unheard, default=None),
        acknowledged_at=first.acknowledged_at.timestamp() if first.acknowledged_at else None,
        silenced=not audible,
        mending=all(each.is_recovering for each in audible),
        repeat_seconds=min(repeats, default=0),
    )


def _missed(last: Delivery | None, destination: Destination) -> bool:
    """Its last message never went, and it has been switched on or mended since."""
    if last is not None and last.state == Delivery.Status.FAILED and destination.sent_at:
        return destination.sent_at > last.due_at
    return last is not None and last.state == Delivery.Status.SKIPPED


def _told(last: Delivery | None) -> LastMessage | None:
    if last is None:
        return None
    waiting = last.state == Delivery.Status.PENDING
    at = (last.sent_at or last.created_at).timestamp()
    # Whatever a newer release has told it, it is still owed an all-clear.
    state = next((each for each in AlertState if each == last.body["state"]), AlertState.FIRING)
    return LastMessage(state, Tier.read(last.body["tier"]), at, waiting)


def _body(
    incident: Incident,
    subjects: Sequence[Incident],
    audience: Tier,
    found: Notification,
    last: Delivery | None,
    destination: Destination,
    now: datetime,
) -> Body:
    rule, origin = incident.rule, settings.CONFIG.public_url
    body = blank(rule.key, str(rule), audience, incident.pk, now) | {
        "incident": incident.pk,
        "agent": rule.agent_name,
        "url": origin + incident.get_absolute_url(),
    }
    if last and "dedup_key" in last.body:
        body["dedup_key"] = last.body["dedup_key"]
    if not subjects:
        assert last is not None
        own = {name: getattr(incident, name) for name in ALL_CLEAR_FIELDS}
        ending = (audience is Tier.ONCALL and incident.all_clear) or own
        return body | ending | {"state": AlertState.RESOLVED, "tier": last.body["tier"]}

    subject = min(subjects, key=lambda each: (each.silenced, each.is_recovering, each != incident))
    others = [each for each in subjects if each != subject]
    rose = last is not None and Tier.read(last.body["tier"]).rank < Tier.read(subject.tier).rank
    in_hand = found is Notification.ACKNOWLEDGED or (
        found is Notification.TIER and not rose and subject.acknowledged_at is not None
    )
    words = [
        _preface(found, subject, now),
        subject.summary if found is Notification.TIER else subject.latest,
    ]
    if others:
        words.append(f"Also at on-call: {', '.join(str(each.rule) for each in others)}.")
    elif audience is Tier.OPS and subject.has_joined:
        words.append(f"It is part of the page for incident {subject.page_id}.")
    reason = {
        Notification.FIRST: Reason.BREACHED,
        Notification.TIER: Reason.BREACHED if rose else subject.reason,
    }
    return body | {
        "rule": subject.rule.key,
        "agent": subject.rule.agent_name,
        "title": str(subject.rule),
        "tier": subject.tier,
        "state": AlertState.ACKNOWLEDGED if in_hand else AlertState.FIRING,
        "summary": " ".join(filter(None, words)),
        "value": subject.value,
        "threshold": subject.threshold,
        "calls_url": origin + subject.calls_path if subject.calls_path else None,
        "runbook_url": subject.rule.runbook_url,
        "acknowledge_url": None
        if in_hand
        else links.acknowledge_url(incident.pk, destination.name),
        "reason": reason.get(found, found),
        "joined": [each.pk for each in subjects if each != incident],
        "renews": found is Notification.LAPSED or (found is Notification.TIER and rose),
    }


def _preface(found: Notification, subject: Incident, now: datetime) -> str:
    if found is Notification.ACKNOWLEDGED and subject.acknowledged_until:
        until = clock(subject.acknowledged_until, now)
        return f"Acknowledged by {subject.acknowledged_by}, until {until}."
    if found is Notification.LAPSED:
        return "This is firing, and is no longer acknowledged."
    if found in (Notification.REPEAT, Notification.BACKUP) and subject.unheard_since:
        waited = duration((now - subject.unheard_since).total_seconds())
        return f"Nobody has acknowledged this for {waited}."
    return ""
