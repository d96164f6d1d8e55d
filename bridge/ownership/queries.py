"""Reads and writes the shared state of calls. Every function here waits for Postgres."""

import logging
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import msgspec
from django.db import connection
from django.db.models import F, Q
from django.db.models.functions import Greatest, Now

from bridge.call.checkpoint import Checkpoint, decode, encode
from bridge.call.commands import Finish
from bridge.call.events import Order
from bridge.call.profile import Profile
from bridge.models import CallOrder, CallState

logger = logging.getLogger(__name__)

T = TypeVar("T")

# For this long a claim keeps other rescuers off a call, and its owner from sending tool requests.
CLAIM_SECONDS = 8.0
# An owner's own rows are of interest to its rescuer only once it has stopped vouching for them.
VOUCHED_WITHIN_SECONDS = 1.5

# A node that has been overtaken may not know it yet, and must not undo the new owner's writes.
# Each write is one statement, so that a node which freezes cannot be left holding a lock.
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
class SharedState:
    sid: str
    stream: int
    seen_at: float
    checkpoint: Checkpoint | None = None
    finish: Finish | None = None
    profile: Profile | None = None  # the agent's settings that the call began with
    # These two are only read, and never written from here.
    node_id: str = ""
    claimed: bool = False  # by a rescuer, just now


@dataclass(frozen=True)
class SignOfLife:
    """The part of a call's row that changes each time that its owner vouches for it."""

    node_id: str
    stream: int
    seen_at: datetime
    failed: bool = field(compare=False)  # Twilio has reported an error on this stream


@dataclass(frozen=True)
class CallUpdate:
    """What any node has learnt of a call."""

    sid: str
    stream: int = 0
    hung_up: bool = False
    failed_stream: int = 0
    erased: bool = False
    order: Order | None = None


def read(sids: Iterable[str]) -> dict[str, SharedState]:
    is_fresh = Q(claimed_at__gt=Now() - timedelta(seconds=CLAIM_SECONDS))
    rows = CallState.objects.filter(sid__in=sids)
    return {
        row.sid: _state(row, bool(row.claimed))
        for row in rows.annotate(claimed=Q(claimed_stream=F("stream")) & is_fresh)
    }


def _state(row: CallState, claimed: bool) -> SharedState:
    is_over = row.finish or row.hung_up
    return SharedState(
        row.sid,
        row.stream,
        row.seen_at.timestamp(),
        _decoded(row.checkpoint),
        (_from_json(row.finish, Finish) or Finish()) if is_over else None,
        _from_json(row.profile, Profile),
        row.node_id,
        claimed,
    )


def write(
    node_id: str,
    states: Iterable[SharedState],
    news: Iterable[CallUpdate],
    erased: Container[str] = (),
) -> None:
    by_sid = {state.sid: state for state in states}
    rows = [
        (
            state.sid,
            state.stream,
            node_id,
            datetime.fromtimestamp(state.seen_at, UTC),
            _encoded(state.checkpoint, state.sid in erased),
            _to_json(state.finish) if state.finish else "",
            state.sid in erased,
        )
        for state in by_sid.values()
    ]
    if rows:
        with connection.cursor() as cursor:
            cursor.execute(_UPSERT, _columns(sorted(rows)))
            # A profile can be large, so it is sent only when the row is found to lack it.
            profiles = [
                (sid, _to_json(profile))
                for sid, lacks_profile in cursor.fetchall()
                if lacks_profile and (profile := by_sid[sid].profile)
            ]
            if profiles:
                cursor.execute(_ADD_PROFILES, _columns(profiles))
    for each in news:
        changes: dict[str, Any] = {"failed_stream": Greatest("failed_stream", each.failed_stream)}
        CallState.objects.filter(sid=each.sid).update(
            **{"hung_up": True} if each.hung_up else changes
        )


def poll(node_id: str, sids: Sequence[str], now: float) -> list[CallUpdate]:
    """Returns the news of these calls, and takes the orders for those that this node owns.

    It also vouches for those, which keeps rescuers away and dates the outage if this node should
    die. An order that only a later release knows is left untaken.
    """
    rows = CallState.objects.filter(sid__in=sids)
    rows.filter(node_id=node_id).update(seen_at=datetime.fromtimestamp(now, UTC))
    news = [
        CallUpdate(*row)
        for row in rows.values_list("sid", "stream", "hung_up", "failed_stream", "erased")
    ]
    waiting = CallOrder.objects.filter(
        taken_at=None, given_at__gt=Now() - CallOrder.LIFE, order__in=list(Order)
    )
    for each in waiting.filter(sid__in=rows.filter(node_id=node_id).values("sid")).order_by("id"):
        if waiting.filter(id=each.pk).update(taken_at=Now()):
            news.append(CallUpdate(each.sid, order=Order(each.order)))
    return news


def signs_of_life(node_id: str, since: float, now: float) -> dict[str, SignOfLife]:
    """Reads the sign of each call that may still be going on, unless this node vouches for it."""
    rows = (
        CallState.objects.filter(seen_at__gt=datetime.fromtimestamp(since, UTC))
        .filter(finish="", hung_up=False)
        .exclude(checkpoint="")
        .exclude(
            node_id=node_id, seen_at__gt=datetime.fromtimestamp(now - VOUCHED_WITHIN_SECONDS, UTC)
        )
        .values_list("sid", "node_id", "stream", "seen_at", "failed_stream")
    )
    return {
        sid: SignOfLife(owner, stream, at, failed >= stream)
        for sid, owner, stream, at, failed in rows
    }


def claim(signs: Mapping[str, SignOfLife]) -> list[SharedState]:
    """Claims the calls whose signs are still these, unless another rescuer has. Returns them."""
    rows = [(sid, sign.stream, sign.seen_at) for sid, sign in signs.items()]
    with connection.cursor() as cursor:
        cursor.execute(_CLAIM, [*_columns(rows), CLAIM_SECONDS])
        return list(read([sid for (sid,) in cursor.fetchall()]).values())


def erase(sids: Sequence[str]) -> None:
    """Removes personal data from these calls' checkpoints. It has to run in a transaction.

    A node that has not yet heard of the erasure cannot write the data back.
    """
    for row in CallState.objects.filter(sid__in=sids, erased=False).select_for_update():
        row.erased, row.checkpoint = True, _encoded(_decoded(row.checkpoint), erased=True)
        row.save(update_fields=["erased", "checkpoint"])


def _columns(rows: Iterable[tuple[Any, ...]]) -> list[Any]:
    return [list(column) for column in zip(*rows, strict=True)]


def _to_json(value: Finish | Profile) -> str:
    return msgspec.json.encode(value).decode()


def _from_json(text: str, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(text, type=kind) if text else None
    except msgspec.DecodeError as error:
        logger.error("Could not read a call's stored %s: %s", kind.__name__.lower(), error)
        return None


def _encoded(checkpoint: Checkpoint | None, erased: bool) -> str:
    return "" if checkpoint is None else encode(checkpoint.erased() if erased else checkpoint)


def _decoded(text: str) -> Checkpoint | None:
    """Returns None for an unreadable checkpoint, so that the call goes on without its context."""
    try:
        return decode(text) if text else None
    except ValueError as error:
        logger.error("Could not read a checkpoint: %s", error)
        return None
