"""Sums the facts by the quarter of an hour, so that a month is read as quickly as a morning."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import connection, transaction
from django.db.models import Min

from common import db
from monitoring.figures import facts
from monitoring.models import Call, Routine, Sample, StalePeriod

PERIOD = timedelta(minutes=15)
# Spans up to this are read from the records themselves.
LONGEST_UNROLLED = timedelta(hours=3)
# A call's end is provisional for a while, and a counter cannot take anything back.
SETTLED_AFTER = timedelta(seconds=20)
# The last whole period is summed again at each run, so only older records have to ask for that.
LATE_SECONDS = 300
LONGEST_STEP = timedelta(hours=12)
LONGEST_IDLE_SECONDS = 15
WORK_SECONDS = 8.0
ALL_AGENTS, AGENT = "all", "agent:"

_ROUTINE = "periods"  # its `ran_at` is how far the periods reach
_ROLL = f"""
    WITH fresh AS (
        SELECT start, name, {facts.COMBINED} AS value,
            CASE WHEN grouping(agent) = 1 THEN '{ALL_AGENTS}' ELSE '{AGENT}' || agent END AS scope
        FROM ({facts.ALL}) f, date_bin('{PERIOD.seconds} s', at, 'epoch') AS start
        GROUP BY GROUPING SETS ((start, name), (start, name, agent))
    ), old AS (
        SELECT * FROM monitoring_period WHERE start >= %(since)s AND start < %(until)s
    ), changed AS (
        SELECT scope, start, name,
            coalesce(fresh.value, 0) AS value, coalesce(old.counted, 0) AS counted
        FROM fresh FULL JOIN old USING (scope, start, name)
        WHERE scope IS NOT NULL AND coalesce(fresh.value, 0) IS DISTINCT FROM old.value
    ), saved AS (
        INSERT INTO monitoring_period (scope, start, name, value, counted)
        SELECT scope, start, name, value, greatest(value, counted) FROM changed
        ON CONFLICT (scope, start, name)
        DO UPDATE SET value = excluded.value, counted = excluded.counted
    )
    INSERT INTO monitoring_total AS total (scope, name, value)
    SELECT scope, name, sum(value - counted) FROM changed
    WHERE value > counted AND NOT starts_with(name, '{facts.LARGEST}') GROUP BY scope, name
    ON CONFLICT (scope, name) DO UPDATE SET value = total.value + excluded.value
"""


def floor(at: datetime, step: timedelta = PERIOD) -> datetime:
    epoch = datetime.fromtimestamp(0, UTC)
    return epoch + (at - epoch) // step * step


def note_late(times: Iterable[float]) -> None:
    """It updates, so that its lock keeps the period from being summed before the record is in."""
    starts = sorted({floor(datetime.fromtimestamp(at, UTC)) for at in times})
    if starts:
        with connection.cursor() as cursor:
            cursor.execute(
                "INSERT INTO monitoring_staleperiod SELECT unnest(%s::timestamptz[]) "
                "ON CONFLICT (start) DO UPDATE SET start = excluded.start",
                [starts],
            )


def roll_up(now: datetime, kept_for: timedelta) -> None:
    """After an upgrade or a long stop there is much to do, and it takes several runs."""
    deadline = time.monotonic() + WORK_SECONDS
    while _roll_some(now - SETTLED_AFTER, now - kept_for) and time.monotonic() < deadline:
        pass


def read(
    since: datetime, until: datetime, step: timedelta, agent: str | None, which: str = facts.ALL
) -> dict[int, Counter[str]]:
    """The facts of each step from `since`, by its number. Periods are used where they fit the
    steps, and the records for the rest."""
    spans, rolled = [(since, until)], (since, since)
    fits = not step % PERIOD and since == floor(since)
    if until - since > LONGEST_UNROLLED and (fits or step >= until - since):
        first, last = floor(since + PERIOD - timedelta.resolution), floor(min(reach(), until))
        if first < last:
            spans, rolled = [(since, first), (last, until)], (first, last)
    number = "floor(date_part('epoch', at - %(origin)s) / %(step)s)::int"
    summed = f"SELECT {number}, name, {facts.COMBINED} FROM ({{}}) f WHERE {{}} GROUP BY 1, 2"
    of_agent = "true" if agent is None else "agent = %(agent)s"
    of_periods = (
        "SELECT start AS at, name, value FROM monitoring_period "
        "WHERE scope = %(scope)s AND start >= %(since)s AND start < %(until)s AND value > 0"
    )
    queries = [(summed.format(which, of_agent), span) for span in spans]
    wanted = {
        facts.ENDED: "starts_with(name, 'ended')",
        facts.NODES: f"starts_with(name, '{facts.LARGEST}')",
    }
    queries.append((summed.format(of_periods, wanted.get(which, "true")), rolled))
    scope = ALL_AGENTS if agent is None else AGENT + agent
    known: dict[str, Any] = {
        "origin": since,
        "step": step.total_seconds(),
        "agent": agent,
        "scope": scope,
    }
    steps: dict[int, Counter[str]] = defaultdict(Counter)
    with connection.cursor() as cursor:
        for query, (start, end) in queries:
            if start < end:
                cursor.execute(query, known | {"since": start, "until": end})
                for index, name, value in cursor.fetchall():
                    had, largest = steps[index][name], name.startswith(facts.LARGEST)
                    steps[index][name] = max(had, value) if largest else had + value
    return steps


def totals(since: datetime, until: datetime, which: str) -> Counter[str]:
    return read(since, until, until - since, None, which)[0]


def reach() -> datetime:
    """How far the records have been summed."""
    routine = Routine.objects.filter(name=_ROUTINE).first()
    return routine.ran_at if routine else datetime.fromtimestamp(0, UTC)


@transaction.atomic
def _roll_some(settled: datetime, oldest_kept: datetime) -> bool:
    """Returns whether there is more to do."""
    db.end_transaction_if_idle(LONGEST_IDLE_SECONDS)
    if not db.try_lock("periods"):
        return False
    with connection.cursor() as cursor:
        routine = Routine.objects.filter(name=_ROUTINE).first()
        reached = routine.ran_at if routine else _first_record() or settled
        since = floor(reached) - PERIOD
        stale = StalePeriod.objects.select_for_update(skip_locked=True).order_by("start").first()
        if stale is not None:
            start = stale.start
            stale.delete()
            # One that has begun to lose its records to retention has to stay as it is.
            if oldest_kept <= start < since:
                cursor.execute(_ROLL, {"since": start, "until": start + PERIOD})
            return True
        until = max(reached, min(reached + LONGEST_STEP, settled))
        cursor.execute(_ROLL, {"since": since, "until": until})
    Routine.ran(_ROUTINE, until)
    return until < settled


def _first_record() -> datetime | None:
    firsts = (
        Call.objects.aggregate(at=Min("started_at")),
        Sample.objects.aggregate(at=Min("as_of")),
    )
    return min(filter(None, (first["at"] for first in firsts)), default=None)
