"""Reads and writes the rows in which nodes share their calls' state.

Every function here waits for Postgres, so a node calls them only through `OwnershipStore`.
"""

from collections.abc import Container, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import connection
from django.db.models import F, Q
from django.db.models.functions import Greatest, Now

from bridge.call.commands import Finish
from bridge.call.profile import Profile
from bridge.models import CallState
from bridge.ownership import codec, orders
from bridge.ownership.state import CLAIM_SECONDS, CallUpdate, SharedState

# The stream's number is the fencing token: a node that has lost a call may not know it yet, and
# must not undo the new owner's writes. Each write is one statement, so that a node that freezes
# cannot be left holding a lock.
_UPSERT = """
    INSERT INTO bridge_callstate AS stored
        (sid, stream, node_id, seen_at, checkpoint, finish, erased)
    SELECT * FROM unnest(
        %s::text[], %s::int[], %s::text[], %s::timestamptz[], %s::text[], %s::text[], %s::bool[]
    )
    ON CONFLICT (sid) DO UPDATE SET
        (stream, node_id, seen_at, finish) =
        (excluded.stream, excluded.node_id, excluded.seen_at, excluded.finish),
        checkpoint = CASE WHEN stored.erased AND NOT excluded.erased AND excluded.checkpoint <> ''
            THEN stored.checkpoint ELSE excluded.checkpoint END,
        profile = CASE WHEN excluded.checkpoint = '' THEN '' ELSE stored.profile END
    WHERE excluded.stream >= stored.stream
    RETURNING sid, profile = ''
"""
_ADD_PROFILES = """
    UPDATE bridge_callstate AS stored SET profile = given.profile
    FROM unnest(%s::text[], %s::text[]) AS given (sid, profile)
    WHERE stored.sid = given.sid AND stored.profile = '' AND stored.checkpoint <> ''
"""


def read(sids: Iterable[str]) -> dict[str, SharedState]:
    is_in_force = Q(claimed_at__gt=Now() - timedelta(seconds=CLAIM_SECONDS))
    rows = CallState.objects.filter(sid__in=sids)
    return {
        row.sid: _state(row, bool(row.claimed))
        for row in rows.annotate(claimed=Q(claimed_stream=F("stream")) & is_in_force)
    }


def _state(row: CallState, claimed: bool) -> SharedState:
    is_over = row.finish or row.hung_up
    return SharedState(
        row.sid,
        row.stream,
        row.seen_at.timestamp(),
        codec.decode_checkpoint(row.checkpoint),
        (codec.from_json(row.finish, Finish) or Finish()) if is_over else None,
        codec.from_json(row.profile, Profile),
        row.node_id,
        claimed,
    )


def write(
    node_id: str,
    states: Iterable[SharedState],
    updates: Iterable[CallUpdate],
    erased: Container[str] = (),
) -> None:
    """Stores the states of the node's calls, and what webhooks have reported about any call.

    The checkpoints of the calls in `erased` are stored without personal data.
    """
    by_sid = {state.sid: state for state in states}
    rows = [
        (
            state.sid,
            state.stream,
            node_id,
            datetime.fromtimestamp(state.seen_at, UTC),
            codec.encode_checkpoint(state.checkpoint, state.sid in erased),
            codec.to_json(state.finish),
            state.sid in erased,
        )
        for state in by_sid.values()
    ]
    if rows:
        with connection.cursor() as cursor:
            cursor.execute(_UPSERT, as_columns(sorted(rows)))
            # A profile can be large, so it is sent only when the row is found to lack it.
            profiles = [
                (sid, codec.to_json(profile))
                for sid, lacks_profile in cursor.fetchall()
                if lacks_profile and (profile := by_sid[sid].profile)
            ]
            if profiles:
                cursor.execute(_ADD_PROFILES, as_columns(profiles))
    for update in updates:
        changes: dict[str, Any] = {"failed_stream": Greatest("failed_stream", update.failed_stream)}
        CallState.objects.filter(sid=update.sid).update(
            **{"hung_up": True} if update.hung_up else changes
        )


def poll(node_id: str, sids: Sequence[str], now: float) -> list[CallUpdate]:
    """Renews the node's leases on these calls, and returns what is stored about each of them.

    A fresh lease keeps rescuers away, and dates the outage if the node dies. The result also has
    the operators' new orders for the calls that the node owns.
    """
    rows = CallState.objects.filter(sid__in=sids)
    rows.filter(node_id=node_id).update(seen_at=datetime.fromtimestamp(now, UTC))
    stored = rows.values_list("sid", "stream", "hung_up", "failed_stream", "erased")
    return [CallUpdate(*row) for row in stored] + orders.take(node_id, sids)


def as_columns(rows: Iterable[tuple[Any, ...]]) -> list[Any]:
    """Turns rows into one list for each column, which is how SQL's `unnest` takes them."""
    return [list(column) for column in zip(*rows, strict=True)]
