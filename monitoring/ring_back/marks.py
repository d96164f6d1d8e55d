"""Marks failed calls as done, lists the latest marks, and undoes them."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple
from uuid import UUID, uuid4

from django.db import connection
from django.db.models import Count, Max, QuerySet

from monitoring.models import Call, RingBackMark
from monitoring.problems import NEEDS_RING_BACK, REAL_CALL

_BATCHES_EXAMINED = 500


class Batch(NamedTuple):
    """The marks that one click made."""

    id: UUID
    at: datetime
    by: str
    before: datetime | None  # set if it covers every call before this time, and not one caller's
    calls: int
    call: Call  # one of its calls


def unmarked(agent_name: str = "") -> QuerySet[Call]:
    """Returns the failed calls that nobody has marked as done, of one agent or of all."""
    calls: QuerySet[Call] = Call.by_caller().filter(NEEDS_RING_BACK, REAL_CALL, ring_back_mark=None)
    return calls.filter(agent_name=agent_name) if agent_name else calls


def mark_done(sids: Collection[str], by: str, now: datetime) -> UUID | None:
    """Marks these calls, and returns the batch that now covers them, if any is a failed call.

    A call keeps its first mark, so a second click or a second operator changes nothing.
    """
    if not sids:
        return None
    _mark(unmarked().filter(id__in=sids), by, now, None)
    return _newest_batch(RingBackMark.objects.filter(call__in=sids))


def mark_all_before(before: datetime, agent_name: str, by: str, now: datetime) -> UUID | None:
    """Marks every failed call that began before a time, and returns the batch that did so."""
    _mark(unmarked(agent_name).filter(started_at__lt=before), by, now, before)
    return _newest_batch(RingBackMark.objects.filter(before=before))


def undo(batch: UUID) -> None:
    RingBackMark.objects.filter(batch=batch).delete()


def latest(most: int, agent_name: str = "") -> list[Batch]:
    """Returns the newest batches, leaving out those for a single caller of another agent's."""
    marks = RingBackMark.objects.order_by("-at")
    newest = marks.values_list("at", "batch", "before").distinct()[:_BATCHES_EXAMINED]
    others = set()
    if agent_name:
        others = {batch for _, batch, before in newest if before is None}
        theirs = marks.filter(batch__in=others, call__agent_name=agent_name)
        others -= set(theirs.values_list("batch", flat=True))
    return described([batch for _, batch, _ in newest if batch not in others][:most])


def described(batches: Collection[UUID]) -> list[Batch]:
    """Returns those of the batches that have not been undone, newest first."""
    marks = RingBackMark.objects.filter(batch__in=batches).order_by("-at")
    rows = marks.values_list("batch", "at", "by", "before").annotate(Count("call"), Max("call"))
    calls = Call.objects.in_bulk([sid for *_, sid in rows])
    return [Batch._make([*row, calls[sid]]) for *row, sid in rows if sid in calls]


def _mark(calls: QuerySet[Call], by: str, now: datetime, before: datetime | None) -> None:
    """Writes one batch. Its rows are in order, so that two batches cannot deadlock."""
    sids, parameters = calls.values("id").query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            INSERT INTO {RingBackMark._meta.db_table} (call_id, batch, at, by, before)
            SELECT id, %s, %s, %s, %s::timestamptz FROM ({sids}) calls ORDER BY id
            ON CONFLICT DO NOTHING
            """,
            [uuid4(), now, by, before, *parameters],
        )


def _newest_batch(marks: QuerySet[RingBackMark]) -> UUID | None:
    return marks.order_by("-at").values_list("batch", flat=True).first()
