"""Writes records to Postgres. For each id the newest record wins, in whatever order they come."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

import orjson
from django.db import DataError, IntegrityError, connection, transaction

from bridge.records import (
    CallRecord,
    MomentKind,
    MomentRecord,
    OutageRecord,
    ResetRecord,
    ToolRecord,
    ToolResult,
    TurnRecord,
)
from common import db
from monitoring import models
from monitoring.figures import rollups
from monitoring.ingest import assessment
from monitoring.privacy import erasure
from monitoring.records import AnyRecord, NodeRecord, SampleRecord
from monitoring.repair import dead_nodes

logger = logging.getLogger(__name__)

LONGEST_IDLE_SECONDS = 5

TABLES: dict[type[AnyRecord], type[models.Recorded]] = {
    CallRecord: models.Call,
    OutageRecord: models.Outage,
    ResetRecord: models.Reset,
    TurnRecord: models.Turn,
    ToolRecord: models.ToolRun,
    MomentRecord: models.Moment,
    NodeRecord: models.Node,
    SampleRecord: models.Sample,
}


def store(records: Sequence[AnyRecord]) -> int:
    """Stores a batch, and returns how many of its records Postgres refused.

    If one record is bad, the others are still stored.
    """
    try:
        _store_all(records)
    except (DataError, IntegrityError) as error:
        if len(records) > 1:
            return sum(store([record]) for record in records)
        logger.error("Could not store record %s: %s", records[0].id, type(error).__name__)
        return 1
    return 0


def recency(record: AnyRecord) -> tuple[int, float]:
    """Returns the key that orders records with the same id. The greatest wins."""
    return getattr(record, "stream", 0), record.as_of


@transaction.atomic
def _store_all(records: Sequence[AnyRecord]) -> None:
    _limit_idle_time()
    newest: dict[type[AnyRecord], dict[str, AnyRecord]] = defaultdict(dict)
    for record in sorted(records, key=recency):
        newest[type(record)][record.id] = record
    calls: list[CallRecord] = []
    # Every writer takes tables and rows in the same order, so that none deadlocks with another.
    for kind, table in TABLES.items():
        if kind in newest:
            written = _upsert(table, [_row(newest[kind][key]) for key in sorted(newest[kind])])
            calls += [each for key in written if isinstance(each := newest[kind][key], CallRecord)]
    if calls:
        dead_nodes.reconcile(calls)
    changed_at: list[datetime] = []
    if to_assess := {sid for record in records if (sid := _call_to_assess(record))}:
        changed_at = assessment.assess(to_assess)
    sids = [*newest[CallRecord], *(getattr(each, "call_id", "") for each in records)]
    if any(sids):
        erasure.scrub(models.Call.objects.filter(id__in=set(sids)))
    late_before = time.time() - rollups.LATE_SECONDS
    late = [
        at
        for record in records
        if record.as_of < late_before
        for name in ("as_of", "started_at", "ended_at")
        if (at := getattr(record, name, None))
    ]
    rollups.note_late([*late, *(t for at in changed_at if (t := at.timestamp()) < late_before)])


def _call_to_assess(record: AnyRecord) -> str | None:
    """Returns the sid of a record's call, if the record can change whether that was served."""
    match record:
        # A call that was recorded as ended can be taken up again, but only on a later stream.
        case CallRecord() if record.ended_at or record.stream > 1:
            return record.id
        case ToolRecord() if record.result != ToolResult.RUNNING:
            return record.call_id
        case MomentRecord(kind=MomentKind.TRANSFER):
            return record.call_id
    return None


def _limit_idle_time() -> None:
    """Has Postgres end this transaction if the node freezes in the middle of it.

    Its locks would otherwise hold up the records of the node that rescues its calls. An outer
    transaction, which other code has begun, is left as it is.
    """
    if not connection.savepoint_ids:
        db.end_transaction_if_idle(LONGEST_IDLE_SECONDS)


def _upsert(table: type[models.Recorded], rows: list[dict[str, Any]]) -> list[str]:
    """Writes each row unless a newer one is stored, and returns the ids that it wrote.

    It is one statement, so that two nodes that write the same new row cannot keep the older state.
    """
    name, columns = table._meta.db_table, ", ".join(f'"{column}"' for column in rows[0])
    incoming = ", ".join(f'excluded."{column}"' for column in rows[0])
    newness = "({0}.stream, {0}.as_of)" if "stream" in rows[0] else "{0}.as_of"
    try:
        document = orjson.dumps(rows).decode()
    except orjson.JSONEncodeError as error:  # A TypeError, which would be taken for a bug.
        raise DataError from error
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            INSERT INTO {name} AS stored ({columns})
            SELECT {columns} FROM json_populate_recordset(NULL::{name}, %s::json)
            ON CONFLICT (id) DO UPDATE SET ({columns}) = ({incoming})
            WHERE {newness.format("excluded")} >= {newness.format("stored")}
            RETURNING id
            """,
            [document],
        )
        return [key for (key,) in cursor.fetchall()]


def _row(record: AnyRecord) -> dict[str, Any]:
    row = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if isinstance(value, str):
            value = value.replace("\0", "")  # The one character that Postgres cannot hold.
        elif value is not None and field.name.endswith(("_at", "as_of")):
            value = datetime.fromtimestamp(value, UTC)
        row[field.name] = value
    return row
