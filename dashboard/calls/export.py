"""Exports calls as CSV.

Postgres formats the CSV, so that the node, which also carries audio, only passes the bytes on.
"""

from codecs import BOM_UTF8
from datetime import tzinfo

from django.db import connection, transaction
from django.db.models import Case, Q, QuerySet, When

from bridge.records import Outcome
from monitoring import callers
from monitoring.models import CALLER_KEY, Call, Moment

MOST_ROWS = 50_000


def csv(calls: QuerySet[Call], full_numbers: bool, zone: tzinfo) -> bytes:
    """Returns the calls as UTF-8 with a byte order mark, without which Excel misreads the file."""
    # Most calls are completed, and so had no transfer to look up.
    transfer = Case(When(~Q(outcome=Outcome.COMPLETED), then=Moment.transfer_result()))
    calls = calls.alias(caller_key=CALLER_KEY).annotate(masked=callers.MASKED, transfer=transfer)
    columns = {
        "sid": _text("id"),
        "started": "to_char(started_at AT TIME ZONE zone, 'YYYY-MM-DD HH24:MI:SS')",
        "time_zone": "zone",
        "seconds": "round(date_part('epoch', ended_at - started_at))",
        "caller": _text("caller" if full_numbers else "masked"),
        "called": _text("called"),
        "agent": _text("agent_name"),
        "outcome": "outcome",
        "cause": _text("cause"),
        "outages": "(SELECT count(*) FROM monitoring_outage WHERE call_id = c.id)",
        "required_tool": _text("required_tool"),
        "missed_tool": "missed_tool::text",
        "transfer": _text("transfer"),
    }
    found, parameters = calls.query.sql_with_params()
    selected = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
    query = (
        f"SELECT {selected} FROM (SELECT %s::text AS zone) z, ({found}) c ORDER BY started_at DESC"
    )
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL jit = off")  # Compiling this query takes longer than running it.
        statement = f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER, FORCE_QUOTE *)"
        with cursor.copy(connection.ops.compose_sql(statement, [str(zone), *parameters])) as rows:  # type: ignore[attr-defined]
            return BOM_UTF8 + b"".join(rows)


def _text(sql: str) -> str:
    """Wraps a text column's SQL so that a value that looks like a formula gets an apostrophe.

    A spreadsheet would otherwise run the value, or take a number with a `+` for a sum.
    """
    return (
        rf"regexp_replace({sql}, '^(?=[\s\u3000]*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r\n])', '''')"
    )
