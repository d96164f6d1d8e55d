"""Rolls the facts up by the quarter of an hour, so that a month is read as quickly as a morning.

`Period` holds each quarter's sums, and `Total` their sums over all time. Only this module writes
facts to them.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import connection, transaction
from django.db.models import Min

from common import db
from monitoring.figures import facts
from monitoring.figures.definitions import rolled_up_facts
from monitoring.models import Call, Routine, Sample, StalePeriod, Total

PERIOD = timedelta(minutes=15)
# Spans up to this are read from the records themselves.
LONGEST_UNROLLED = timedelta(hours=3)
# Records are rolled up only once they are this old, because a call's end is provisional and a
# counter cannot go back down.
SETTLED_AFTER = timedelta(seconds=20)
# Each run sums the last whole period again, so only records older than this need `note_late`.
LATE_SECONDS = 300
LONGEST_STEP = timedelta(hours=12)
LONGEST_IDLE_SECONDS = 15
WORK_SECONDS = 8.0
ALL_AGENTS, AGENT = "all", "agent:"  # the `scope` of a stored sum; an agent's name follows

_ROUTINE = "periods"  # its `ran_at` is how far the periods reach
# Recomputes the periods in a range, and adds to the totals what has not been counted yet.
_ROLL = f"""
    WITH fresh AS (
        SELECT start, name, {facts.AGGREGATE_SQL} AS value,
            CASE WHEN grouping(agent) = 1 THEN '{ALL_AGENTS}' ELSE '{AGENT}' || agent END AS scope
        FROM ({{facts}}) f, date_bin('{PERIOD.seconds} s', at, 'epoch') AS start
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
    """Returns the start of the step that holds a time."""
    epoch = datetime.fromtimestamp(0, UTC)
    return epoch + (at - epoch) // step * step


def note_late(times: Iterable[float]) -> None:
    """Marks the periods that hold these Unix times, so that the worker sums them again.

    An existing mark is updated to lock it. The worker then skips that period until the caller's
    transaction has committed the late record.
    """
    starts = sorted({floor(datetime.fromtimestamp(at, UTC)) for at in times})
    if starts:
        with connection.cursor() as cursor:
            cursor.execute(
                "INSERT INTO monitoring_staleperiod SELECT unnest(%s::timestamptz[]) "
                "ON CONFLICT (start) DO UPDATE SET start = excluded.start",
                [starts],
            )


def roll_up(now: datetime, kept_for: timedelta) -> None:
    """Brings the roll-ups up to date. After an upgrade or a long stop, that takes several runs."""
    deadline = time.monotonic() + WORK_SECONDS
    while _roll_some(now - SETTLED_AFTER, now - kept_for) and time.monotonic() < deadline:
        pass


def read(
    since: datetime,
    until: datetime,
    step: timedelta,
    agent: str | None,
    only: Sequence[facts.Fact] = (),
) -> dict[int, dict[str, float]]:
    """Returns the values of all the facts, or `only` some, for each step from `since`, by index.

    A long span is read from the periods that fit its steps, and from the records for the rest.
    """
    spans, rolled = [(since, until)], (since, since)
    fits = not step % PERIOD and since == floor(since)
    if until - since > LONGEST_UNROLLED and (fits or step >= until - since):
        first, last = floor(since + PERIOD - timedelta.resolution), floor(min(reach(), until))
        if first < last:
            spans, rolled = [(since, first), (last, until)], (first, last)
    number = "floor(date_part('epoch', at - %(origin)s) / %(step)s)::int"
    summed = f"SELECT {number}, name, {facts.AGGREGATE_SQL} FROM ({{}}) f WHERE {{}} GROUP BY 1, 2"
    of_agent = "true" if agent is None else "agent = %(agent)s"
    of_records = facts.as_sql(only or rolled_up_facts())
    queries = [(summed.format(of_records, of_agent), span) for span in spans]
    queries.append((summed.format(_periods_sql(only), "true"), rolled))
    scope = ALL_AGENTS if agent is None else AGENT + agent
    known: dict[str, Any] = {
        "origin": since,
        "step": step.total_seconds(),
        "agent": agent,
        "scope": scope,
    }
    steps: dict[int, dict[str, float]] = defaultdict(dict)
    with connection.cursor() as cursor:
        for query, (start, end) in queries:
            if start < end:
                cursor.execute(query, known | {"since": start, "until": end})
                for index, name, value in cursor.fetchall():
                    facts.merge(steps[index], [(name, value)])
    return steps


def totals_by_agent() -> dict[str, facts.Sums]:
    """Returns each agent's sums over all time."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    rows = Total.objects.filter(scope__startswith=AGENT).values_list("scope", "name", "value")
    for scope, name, value in rows:
        found[scope.removeprefix(AGENT)][name] = value
    return {agent: facts.Sums(values) for agent, values in found.items()}


def totals_of(*wanted: facts.Fact) -> facts.Sums:
    """Returns the sums over all time and all agents of some facts that have dimensions."""
    pattern = f"^({'|'.join(fact.name for fact in wanted)}):"
    rows = Total.objects.filter(scope=ALL_AGENTS, name__regex=pattern)
    return facts.Sums(dict(rows.values_list("name", "value")))


def reach() -> datetime:
    """Returns the time up to which the records have been rolled up."""
    routine = Routine.objects.filter(name=_ROUTINE).first()
    return routine.ran_at if routine else datetime.fromtimestamp(0, UTC)


def _periods_sql(only: Sequence[facts.Fact]) -> str:
    """Returns a query for the stored sums of some facts, or of all if none is given.

    Each prefix has its own query, because the index can test one prefix but not an OR of several.
    """
    names = {fact.name.partition(":")[0] for fact in only} or {""}
    prefixes = [name for name in names if not name.startswith(tuple(names - {name}))]
    return " UNION ALL ".join(
        "SELECT start AS at, name, value FROM monitoring_period WHERE scope = %(scope)s "
        "AND start >= %(since)s AND start < %(until)s AND value > 0"
        + (f" AND starts_with(name, '{prefix}')" if prefix else "")
        for prefix in sorted(prefixes)
    )


@transaction.atomic
def _roll_some(settled: datetime, oldest_kept: datetime) -> bool:
    """Sums one stale period, or else the next new ones. Returns whether there is more to do."""
    db.end_transaction_if_idle(LONGEST_IDLE_SECONDS)
    if not db.try_lock("periods"):
        return False
    roll = _ROLL.format(facts=facts.as_sql(rolled_up_facts()))
    with connection.cursor() as cursor:
        routine = Routine.objects.filter(name=_ROUTINE).first()
        reached = routine.ran_at if routine else _first_record() or settled
        since = floor(reached) - PERIOD
        stale = StalePeriod.objects.select_for_update(skip_locked=True).order_by("start").first()
        if stale is not None:
            start = stale.start
            stale.delete()
            # Retention may have deleted some records of an old period, so its sums must stay.
            if oldest_kept <= start < since:
                cursor.execute(roll, {"since": start, "until": start + PERIOD})
            return True
        until = max(reached, min(reached + LONGEST_STEP, settled))
        cursor.execute(roll, {"since": since, "until": until})
    Routine.ran(_ROUTINE, until)
    return until < settled


def _first_record() -> datetime | None:
    firsts = (
        Call.objects.aggregate(at=Min("started_at")),
        Sample.objects.aggregate(at=Min("as_of")),
    )
    return min(filter(None, (first["at"] for first in firsts)), default=None)
