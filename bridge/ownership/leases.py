"""Reads the owners' leases on their calls, and claims calls for a rescue.

An owner renews its lease by updating the call's `seen_at` each second, in `queries.poll`. Every
function here waits for Postgres.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from bridge.ownership import queries
from bridge.ownership.state import CLAIM_SECONDS, SharedState
from common import db

# A node may have to rescue one of its own calls, but not one whose lease it renewed this recently.
RENEWED_WITHIN_SECONDS = 1.5

_READ = """
    SELECT sid, node_id, stream, seen_at, failed_stream >= stream FROM bridge_callstate
    WHERE seen_at > to_timestamp(%s) AND finish = '' AND NOT hung_up AND checkpoint <> ''
        AND NOT (node_id = %s AND seen_at > to_timestamp(%s))
"""
_CLAIM = """
    UPDATE bridge_callstate SET claimed_stream = stream, claimed_at = now()
    WHERE sid IN (
        SELECT sid FROM bridge_callstate
        WHERE (sid, stream, seen_at) IN (
            SELECT * FROM json_to_recordset(%s) AS given (sid text, stream int, seen_at timestamptz)
        ) AND (claimed_stream <> stream OR claimed_at <= now() - %s * interval '1 s')
        FOR UPDATE SKIP LOCKED
    )
    RETURNING sid
"""


@dataclass(slots=True)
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
    rows = db.fetch(_READ, [since, node_id, now - RENEWED_WITHIN_SECONDS])
    return {row[0]: Lease(*row[1:]) for row in rows}


def claim(leases: Mapping[str, Lease]) -> list[SharedState]:
    """Claims each call whose lease is unchanged and that no other rescuer holds.

    Returns the states of the calls that it has claimed.
    """
    given = db.json_list(
        {"sid": sid, "stream": lease.stream, "seen_at": lease.seen_at}
        for sid, lease in leases.items()
    )
    claimed = [sid for (sid,) in db.fetch(_CLAIM, [given, CLAIM_SECONDS])]
    return list(queries.read(claimed).values())
