"""Writes records to Postgres. The newest state of each thing wins, whatever the order."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

from django.db import DataError, IntegrityError, transaction

from bridge.call.records import CallRecord, OutageRecord, ResetRecord, ToolRecord, TurnRecord
from monitoring import models, presumed
from monitoring.records import AnyRecord, NodeRecord, SampleRecord

logger = logging.getLogger(__name__)

TABLES: dict[type[AnyRecord], type[models.Recorded]] = {
    CallRecord: models.Call,
    OutageRecord: models.Outage,
    ResetRecord: models.Reset,
    TurnRecord: models.Turn,
    ToolRecord: models.ToolRun,
    NodeRecord: models.Node,
    SampleRecord: models.Sample,
}


def store(records: Sequence[AnyRecord]) -> int:
    """Returns how many records Postgres refused. One bad record does not take its batch along."""
    try:
        _store_all(records)
    except (DataError, IntegrityError) as error:
        if len(records) > 1:
            return sum(store([record]) for record in records)
        logger.error("Postgres refused record %s: %s", records[0].id, type(error).__name__)
        return 1
    return 0


@transaction.atomic
def _store_all(records: Sequence[AnyRecord]) -> None:
    newest: dict[type[AnyRecord], dict[str, AnyRecord]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record.as_of):
        newest[type(record)][record.id] = record
    # Every writer takes tables and rows in the same order, so that none deadlocks with another.
    for kind, table in TABLES.items():
        if kind in newest:
            written = _upsert(table, [_row(newest[kind][key]) for key in sorted(newest[kind])])
            if kind is CallRecord:
                presumed.reconcile(written)


def _upsert(table: type[models.Recorded], rows: list[dict[str, Any]]) -> list[Any]:
    manager = table._default_manager
    known = manager.filter(id__in=[row["id"] for row in rows]).order_by("id").select_for_update()
    stored = dict(known.values_list("id", "as_of"))
    fresh = [row for row in rows if row["as_of"] >= stored.get(row["id"], row["as_of"])]
    return manager.bulk_create(
        [table(**row) for row in fresh],
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=[name for name in rows[0] if name != "id"],
    )


def _row(record: AnyRecord) -> dict[str, Any]:
    row = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if isinstance(value, str):
            value = value.replace("\0", "")  # the one character that Postgres cannot hold
        elif value is not None and field.name.endswith(("_at", "as_of")):
            value = datetime.fromtimestamp(value, UTC)
        row[field.name] = value
    return row
