"""Reads the owners' leases on their calls, and claims calls for a rescue.

An owner renews its lease by updating the call's `seen_at` each second, in `queries.poll`. Every
function here waits for Postgres.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from django.db import connection

from bridge.models import CallState
from bridge.ownership import queries
from bridge.ownership.state import CLAIM_SECONDS, SharedState

# A node may have to rescue one of its own calls, but not one whose lease it renewed this recently.
RENEWED_WITHIN_SECONDS = 1.5

_CLAIM = """
    UPDATE bridge_callstate SET claimed_stream = stream, claimed_at = now()
    WHERE sid IN (
        SELECT sid FROM bridge_callstate
        WHERE (sid, stream, seen_at) IN (
            SELECT * FROM unnest(%s::text[], %s::int[], %s::timestamptz[])
        ) AND (claimed_stream <> stream OR claimed_at <= now() - %s * interval '1 s')
        FOR UPDATE SKIP LOCKED
    )
    RETURNING sid
"""


@dataclass(frozen=True)
class Lease:
    """An owner's hold on a call. Two readings are equal until the lease is renewed or moves."""

    node_id: str
    stream: int
    seen_at: datetime
    stream_failed: bool = field(compare=False)  # Twilio has reported an error on this stream.


def read(node_id: str, since: float, now: float) -> dict[str, Lease]:
    """Returns the lease of each call that may still be going on and was renewed after `since`.

    It leaves out the leases that the node `node_id` has just renewed itself.
    """
    rows = (
        CallState.objects.filter(seen_at__gt=datetime.fromtimestamp(since, UTC))
        .filter(finish="", hung_up=False)
        .exclude(checkpoint="")
        .exclude(
            node_id=node_id, seen_at__gt=datetime.fromtimestamp(now - RENEWED_WITHIN_SECONDS, UTC)
        )
        .values_list("sid", "node_id", "stream", "seen_at", "failed_stream")
    )
    return {
        sid: Lease(owner, stream, seen_at, failed_stream >= stream)
        for sid, owner, stream, seen_at, failed_stream in rows
    }


def claim(leases: Mapping[str, Lease]) -> list[SharedState]:
    """Claims each call whose lease is unchanged and that no other rescuer holds.

    Returns the states of the calls that it has claimed.
    """
    rows = [(sid, lease.stream, lease.seen_at) for sid, lease in leases.items()]
    with connection.cursor() as cursor:
        cursor.execute(_CLAIM, [*queries.as_columns(rows), CLAIM_SECONDS])
        return list(queries.read([sid for (sid,) in cursor.fetchall()]).values())
