"""What monitoring may ask of the calls' shared state, for erasure and for repair after a crash.

Every function here waits for Postgres.
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from django.db.models import Q, QuerySet

from bridge.models import CallState
from bridge.ownership import codec


class LastSeen(NamedTuple):
    """When a call's owner last wrote its row, and what the row says."""

    at: datetime
    stream: int
    has_checkpoint: bool


def last_seen(sid: str) -> LastSeen | None:
    row = CallState.objects.filter(sid=sid).first()
    return LastSeen(row.seen_at, row.stream, bool(row.checkpoint)) if row else None


def calls_seen_since(moment: datetime) -> list[str]:
    """Returns the sids of the calls whose leases have been renewed since `moment`."""
    return list(CallState.objects.filter(seen_at__gte=moment).values_list("sid", flat=True))


def calls_with_stale_checkpoints(seen_before: datetime) -> list[str]:
    return list(_with_stale_checkpoints(seen_before).values_list("sid", flat=True))


def delete_stale_checkpoints(sids: Collection[str], seen_before: datetime) -> None:
    """Deletes these calls' checkpoints and profiles, unless a node has taken a call up again."""
    _with_stale_checkpoints(seen_before).filter(sid__in=sids).update(checkpoint="", profile="")


def delete_profiles_of_ended_calls() -> None:
    """Deletes the profiles that ended calls have left behind, because they hold tool secrets.

    A node of another release may end a call without deleting its profile.
    """
    ended = CallState.objects.filter(Q(checkpoint="") | Q(hung_up=True))
    ended.exclude(profile="").update(profile="")


def delete_calls_seen_before(moment: datetime) -> None:
    CallState.objects.filter(seen_at__lt=moment).delete()


def erase(sids: Collection[str]) -> None:
    """Removes personal data from these calls' checkpoints. It has to run in a transaction.

    It also marks the rows, so that a node that does not yet know of the erasure cannot write the
    data back.
    """
    for row in CallState.objects.filter(sid__in=sids, erased=False).select_for_update():
        checkpoint = codec.decode_checkpoint(row.checkpoint)
        row.erased, row.checkpoint = True, codec.encode_checkpoint(checkpoint, erased=True)
        row.save(update_fields=["erased", "checkpoint"])


def _with_stale_checkpoints(seen_before: datetime) -> QuerySet[CallState]:
    return CallState.objects.filter(seen_at__lt=seen_before).exclude(checkpoint="")
