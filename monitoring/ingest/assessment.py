"""Derives the columns that say whether a call was served from the records that show it.

The evidence comes in several records, in any order and from any node. So each column is worked out
afresh from all that is stored, and doing that twice changes nothing.
"""

from collections.abc import Collection
from datetime import datetime
from functools import cache

from django.db.models import Case, Exists, F, OuterRef, Q, Value, When

from bridge import tool_failures
from bridge.records import GIVING_UP_SECONDS, Outcome, ToolResult
from common import db
from monitoring.figures import rollups
from monitoring.models import REACHED_SERVICE, UNANSWERED_TRANSFER, Call, Moment, ToolRun

BATCH_CALLS = 2000

_WENT_WRONG = Q(result__in=[ToolResult.FAILED, ToolResult.UNKNOWN])
_SERVICE_FAILED = Case(
    When(~_WENT_WRONG, then=None),
    When(detail__regex=tool_failures.SERVICE_FAILED, then=True),
    When(detail__regex=tool_failures.SERVICE_ANSWERED, then=False),
    When(detail="", then=F("service_failed")),  # An erasure has removed the words.
)
_WAITED_TOO_LONG = Q(
    *(Q(waited_for=wait, waited_seconds__gte=most) for wait, most in GIVING_UP_SECONDS.items()),
    _connector=Q.OR,
)


def assess(sids: Collection[str]) -> list[datetime]:
    """Brings these calls and their tool runs up to date. Returns the times of what has changed."""
    calls = {"ids": db.json_list(sids)}
    stale_runs = db.fetch(_stale_runs_sql(), calls)
    for value in (True, False, None):
        if keys := [key for key, _, new in stale_runs if new is value]:
            ToolRun.objects.filter(id__in=keys).update(service_failed=value)

    stale_calls = dict(db.fetch(_stale_calls_sql(), calls))
    if stale_calls:
        Call.objects.filter(id__in=stale_calls).update(**_call_columns())
    return [*(as_of for _, as_of, _ in stale_runs), *filter(None, stale_calls.values())]


def assess_since(since: datetime | None) -> None:
    """Assesses each call that has evidence of a problem from `since` on, or from any time.

    Storing a record already assesses its call. This catches the records that two nodes stored at
    the same instant, and those that a node of an earlier release stored.
    """
    recent = Q(as_of__gte=since) if since else Q()
    evidence = (
        ToolRun.objects.filter(recent, _WENT_WRONG).values_list("call", flat=True),
        Moment.objects.filter(recent, UNANSWERED_TRANSFER).values_list("call", flat=True),
    )
    sids = sorted({sid for rows in evidence for sid in rows.order_by()})
    for first in range(0, len(sids), BATCH_CALLS):
        rollups.note_late(at.timestamp() for at in assess(sids[first : first + BATCH_CALLS]))


@cache
def has_problem_sql() -> str:
    """Returns the SQL for whether a row of `Call` has any of the derived problems."""
    return " OR ".join(_call_columns())


@cache
def _stale_runs_sql() -> str:
    runs = ToolRun.objects.filter(_WENT_WRONG | Q(service_failed__isnull=False))
    rows = runs.order_by().values("id", "as_of", "call_id", "service_failed", new=_SERVICE_FAILED)
    return f"""
        SELECT id, as_of, new FROM ({db.sql_of(rows)}) AS runs
        WHERE call_id = ANY({db.IDS}) AND new IS DISTINCT FROM service_failed
    """


@cache
def _stale_calls_sql() -> str:
    differs = Q(*(~Q((name, value)) for name, value in _call_columns().items()), _connector=Q.OR)
    rows = Call.objects.filter(differs).values("id", "ended_at")
    return f"SELECT id, ended_at FROM ({db.sql_of(rows)}) AS calls WHERE id = ANY({db.IDS})"


def _call_columns() -> dict[str, Case]:
    """Returns the expression for each derived column of `Call`."""
    # A run that never reached the service, such as a repeat that was held back, mends nothing.
    later_runs = ToolRun.objects.filter(
        REACHED_SERVICE,
        call=OuterRef("call"),
        name=OuterRef("name"),
        started_at__gt=OuterRef("started_at"),
    )
    last_failed = ToolRun.objects.filter(~Exists(later_runs), service_failed=True)
    conditions: dict[str, Q | Exists] = {
        "gave_up": Q(outcome=Outcome.COMPLETED) & _WAITED_TOO_LONG,
        "transfer_unanswered": Exists(
            Moment.objects.filter(UNANSWERED_TRANSFER, call=OuterRef("pk"))
        ),
        "tool_failed": Exists(last_failed.filter(call=OuterRef("pk"))),
    }
    return {
        name: Case(When(Q(condition, ended_at__isnull=False), then=True), default=Value(False))
        for name, condition in conditions.items()
    }
