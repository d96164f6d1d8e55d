"""Decides which message a destination gets next, by comparing an alert with its last message.

The decision never depends on having seen a change happen. A destination that is added during an
incident, a silence that ends and an acknowledgement that expires are therefore all the same case:
the destination's last message is out of date.
"""

from dataclasses import dataclass
from enum import StrEnum

from alerts.core.evaluator import Tier


class AlertState(StrEnum):
    FIRING = "firing"
    ACKNOWLEDGED = "acknowledged"
    RESOLVED = "resolved"


class Notification(StrEnum):
    """Why a message is due. BACKUP, REPEAT, LAPSED and ACKNOWLEDGED are sent as its `reason`."""

    FIRST = "first"
    TIER_CHANGED = "tier"
    BACKUP = "backup"  # nobody has acknowledged within this destination's delay
    REPEAT = "repeat"
    LAPSED = "lapsed"  # the alert is no longer acknowledged
    ACKNOWLEDGED = "acknowledged"
    ALL_CLEAR = "all_clear"


@dataclass(frozen=True)
class Alert:
    """What an audience has to know: one incident for ops, or an incident group for on-call."""

    tier: Tier
    is_for_oncall: bool
    unattended_since: float | None  # None while the alert is acknowledged or silenced
    acknowledged_at: float | None = None
    silenced: bool = False
    recovering: bool = False  # the metric is healthy again, but has not been for long enough
    repeat_seconds: float = 0.0


@dataclass(frozen=True)
class LastMessage:
    """The latest message about an alert that was queued for one destination."""

    state: AlertState
    tier: Tier
    at: float
    pending: bool = False  # the message is still in the outbox


def next_notification(
    alert: Alert | None, last: LastMessage | None, backup_seconds: float, now: float
) -> Notification | None:
    """Returns the notification that is due, or None if the destination is up to date.

    `alert` is None once the alert is over for the destination's audience.
    """
    if last is None or last.state is AlertState.RESOLVED:
        return _first_notification(alert, backup_seconds, now) if alert else None
    if alert is None:
        return Notification.ALL_CLEAR
    if last.tier is not alert.tier and not alert.silenced:
        return Notification.TIER_CHANGED
    if alert.acknowledged_at is not None:
        out_of_date = last.state is AlertState.FIRING and last.at <= alert.acknowledged_at
        return Notification.ACKNOWLEDGED if out_of_date else None
    if not alert.is_for_oncall or alert.silenced or alert.recovering:
        return None
    if last.state is AlertState.ACKNOWLEDGED:
        return Notification.LAPSED
    due = alert.repeat_seconds and now - last.at >= alert.repeat_seconds
    return Notification.REPEAT if due and not last.pending else None


def _first_notification(alert: Alert, backup_seconds: float, now: float) -> Notification | None:
    if backup_seconds:
        waited_seconds = 0.0 if alert.unattended_since is None else now - alert.unattended_since
        due = waited_seconds >= backup_seconds and not alert.recovering
        return Notification.BACKUP if due else None
    # An incident that joins an acknowledged group pages nobody, but ops is still notified.
    in_hand = alert.is_for_oncall and alert.acknowledged_at is not None
    return None if alert.silenced or in_hand else Notification.FIRST
