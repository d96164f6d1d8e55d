"""Decides what one destination is told next, from what it was told last.

Nothing here depends on having seen a change happen. A destination that is added in mid-incident,
a silence that ends and an acknowledgement that lapses are all the same case: it is behind.
"""

from dataclasses import dataclass
from enum import StrEnum

from alerts.core.evaluator import Tier


class AlertState(StrEnum):
    FIRING = "firing"
    ACKNOWLEDGED = "acknowledged"
    RESOLVED = "resolved"


class Notification(StrEnum):
    FIRST = "first"
    TIER = "tier"
    BACKUP = "backup"
    REPEAT = "repeat"
    LAPSED = "lapsed"
    ACKNOWLEDGED = "acknowledged"
    ALL_CLEAR = "all_clear"


@dataclass(frozen=True)
class Alert:
    """What an audience has to know: for ops an incident, and for on-call a whole page."""

    tier: Tier
    is_page: bool
    unheard_since: float | None  # None while it is acknowledged or silenced
    acknowledged_at: float | None = None
    silenced: bool = False
    mending: bool = False  # the evidence is good again, and only time is still needed
    repeat_seconds: float = 0.0


@dataclass(frozen=True)
class LastMessage:
    state: AlertState
    tier: Tier
    at: float
    waiting: bool = False  # it is still in the outbox


def next_notification(
    matter: Alert | None, told: LastMessage | None, backup_seconds: float, now: float
) -> Notification | None:
    """`matter` is None once it is over for this audience."""
    if told is None or told.state is AlertState.RESOLVED:
        return _first(matter, backup_seconds, now) if matter else None
    if matter is None:
        return Notification.ALL_CLEAR
    if told.tier is not matter.tier and not matter.silenced:
        return Notification.TIER
    if matter.acknowledged_at is not None:
        behind = told.state is AlertState.FIRING and told.at <= matter.acknowledged_at
        return Notification.ACKNOWLEDGED if behind else None
    if not matter.is_page or matter.silenced or matter.mending:
        return None
    if told.state is AlertState.ACKNOWLEDGED:
        return Notification.LAPSED
    due = matter.repeat_seconds and now - told.at >= matter.repeat_seconds
    return Notification.REPEAT if due and not told.waiting else None


def _first(matter: Alert, backup_seconds: float, now: float) -> Notification | None:
    if backup_seconds:
        unheard_seconds = 0.0 if matter.unheard_since is None else now - matter.unheard_since
        return (
            Notification.BACKUP
            if unheard_seconds >= backup_seconds and not matter.mending
            else None
        )
    # Ops hears even of an incident that has joined a page which somebody already has in hand.
    in_hand = matter.is_page and matter.acknowledged_at is not None
    return None if matter.silenced or in_hand else Notification.FIRST
