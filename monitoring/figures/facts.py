"""Facts: the named sums of records that roll-ups store, and the SQL that computes them.

Charts, long windows and Prometheus' counters are all read from facts. `definitions` declares which
facts there are.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property
from typing import Any

from django.db import connection
from django.db.models import (
    Case,
    Exists,
    Expression,
    F,
    FloatField,
    Func,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    TextField,
    Value,
    When,
)
from django.db.models.functions import Cast
from django.db.models.lookups import IsNull

from bridge.agents import reach
from bridge.records import TEST_CALL_PREFIX
from monitoring.models import Call, Recorded
from monitoring.problems import REAL_CALL

EVERY_ROW = Q()
ALL_AGENTS, AGENT = "all", "agent:"  # the `scope` of a stored sum; an agent's name follows
# A fact whose name starts with this keeps the largest of its values instead of their sum.
LARGEST = "largest:"
AGGREGATE_SQL = f"CASE WHEN starts_with(name, '{LARGEST}') THEN max(value) ELSE sum(value) END"
# The scope of a row that is grouped both with and without `agent`.
SCOPE_SQL = f"CASE WHEN grouping(agent) = 1 THEN '{ALL_AGENTS}' ELSE '{AGENT}' || agent END"
# Picks some of a fact's sums, by the index of a dimension and the values allowed for it.
Selection = Sequence[tuple[int, Container[str]]]


class _Deferred(Expression):
    """A condition that is built only when a query uses it.

    Figures are defined while Django is loading the models, when no subquery can be built yet.
    """

    conditional = True

    def __init__(self, build: Callable[[], Exists | IsNull]) -> None:
        super().__init__()
        self._build = build

    def resolve_expression(self, *args: Any, **kwargs: Any) -> Any:
        return self._build().resolve_expression(*args, **kwargs)


@dataclass(frozen=True, eq=False)
class Source:
    """A kind of row that figures count, and the time by which each row is dated."""

    model: type[Recorded]
    dated_by: str  # the name of an indexed column
    noun: str  # in the plural
    where: Q = EVERY_ROW
    is_sparse: bool = False  # its rows are so few that a month of them reads faster than roll-ups

    def rows(self, agent_name: str | None = None) -> QuerySet[Any]:
        """Returns the rows of one agent or of all, except those of test calls."""
        rows: QuerySet[Any] = self.model._default_manager.filter(self.where).order_by()
        if self.model is Call:
            rows = rows.filter(REAL_CALL)
        elif hasattr(self.model, "call"):
            rows = rows.exclude(call__id__startswith=TEST_CALL_PREFIX)
        return rows if agent_name is None else self.of_agent(rows, agent_name)

    def of_agent(self, rows: QuerySet[Any], agent_name: str) -> QuerySet[Any]:
        """Narrows some of its rows to those of one agent."""
        return rows.filter(**{f"{'' if self.model is Call else 'call__'}agent_name": agent_name})

    def call_has(self, where: Q = EVERY_ROW, call: str = "pk") -> Q:
        """Selects the calls that have a row of this source which matches `where`."""

        # A call's rows are within reach if it is. To check that again would join every call.
        @reach.for_everybody()
        def exists() -> Exists:
            return Exists(self.rows().filter(where, call=OuterRef(call)))

        return Q(_Deferred(exists))

    def has_any(self, where: Q) -> Q:
        """Selects every row if the whole deployment has one that matches `where`, or else none.

        It asks for the newest, because for `EXISTS` Postgres would read through all older rows.
        """

        def has_newest() -> IsNull:
            rows: QuerySet[Any] = self.model._base_manager.filter(self.where, where)
            return IsNull(Subquery(rows.order_by("-started_at").values("started_at")[:1]), False)

        return Q(_Deferred(has_newest))

    def dated(self, since: datetime | None, until: datetime | None = None) -> Q:
        """Selects the rows dated from `since` and before `until`. Either bound may be missing."""
        bounds = {"gte": since, "lt": until}
        lookups = {f"{self.dated_by}__{name}": at for name, at in bounds.items() if at}
        return Q(**lookups) if lookups else Q(**{f"{self.dated_by}__isnull": False})


@dataclass(frozen=True, eq=False)
class Fact:
    """The sum of `value` over the rows of `source` that match `where`.

    There is a separate sum for each combination of the dimensions in `by`. Each is stored under
    `name` and those values, joined by colons, as in `outage:model:recovered:frozen`. Only the last
    dimension may contain a colon, and `name` may only if there are no dimensions. A stored name
    must never change its meaning.
    """

    name: str
    source: Source
    where: Q = EVERY_ROW
    value: Any = 1.0  # a number or an ORM expression
    by: Mapping[str, Any] = field(default_factory=dict)  # an ORM expression for each dimension

    def select(self, where: Q) -> Selection:
        """Translates a filter on rows, which may only test dimensions with `exact` or `in`."""
        allowed = []
        for child in where.children:
            if isinstance(child, tuple) and not where.negated and where.connector == Q.AND:
                column, _, lookup = child[0].partition("__")
                if column in self.by and lookup in ("", "in"):
                    allowed.append(
                        (list(self.by).index(column), child[1] if lookup else [child[1]])
                    )
                    continue
            raise ValueError(f"The dimensions of the fact {self.name} cannot answer {where}.")
        return allowed


class Sums:
    """The values of facts over one span of time, by stored name."""

    def __init__(self, values: dict[str, float]) -> None:
        self.values = values

    @cached_property
    def _by_first_part(self) -> dict[str, list[str]]:
        grouped = defaultdict(list)
        for name in self.values:
            grouped[name.partition(":")[0]].append(name)
        return grouped

    def get(self, fact: Fact, *dimensions: object) -> float:
        return self.values.get(":".join([fact.name, *map(str, dimensions)]), 0)

    def breakdown(self, fact: Fact) -> list[tuple[list[str], float]]:
        """Returns each sum of a fact that has dimensions, with the values of those dimensions."""
        names, count = self._by_first_part.get(fact.name, ()), len(fact.by)
        return [(name.split(":", count)[1:], self.values[name]) for name in names]

    def total(self, fact: Fact, allowed: Selection = ()) -> float:
        """Adds up a fact's sums, or only those that `Fact.select` has picked."""
        if not fact.by:
            return self.get(fact)
        found = self.breakdown(fact)
        for index, values in allowed:
            found = [each for each in found if each[0][index] in values]
        return sum(value for _, value in found)


def columns(*names: str) -> dict[str, F]:
    """Returns the `by` of a fact whose dimensions are plain columns."""
    return {name: F(name) for name in names}


def bucket(seconds: Any, bounds: tuple[float, ...]) -> Func:
    """Returns the index of a value's histogram bucket. The upper bounds are inclusive."""
    template = f"width_bucket(%(expressions)s - 1e-9, ARRAY{list(bounds)}::float8[])"
    return Func(seconds, template=template, output_field=FloatField())


def merge(into: dict[str, float], values: Iterable[tuple[str, float]]) -> None:
    """Adds the values of facts over another span of time, as `AGGREGATE_SQL` does in Postgres."""
    if not into:
        into.update(values)
        return
    for name, value in values:
        had = into.get(name, 0)
        into[name] = max(had, value) if name.startswith(LARGEST) else had + value


def as_sql(facts: Iterable[Fact]) -> str:
    """Returns a query for rows of (at, agent, sid, name, value), which reads each source once.

    Its parameters are `since` and `until`.
    """
    by_source: dict[Source, list[Fact]] = defaultdict(list)
    for fact in dict.fromkeys(facts):
        by_source[fact.source].append(fact)
    return " UNION ALL ".join(_sql_for(source, *found) for source, found in by_source.items())


@cache
@reach.for_everybody()
def _sql_for(source: Source, *facts: Fact) -> str:
    selected: dict[str, Any] = {"at": F(source.dated_by)}
    agent, sid, join = "NULL::text", "NULL::text", ""
    if source.model is Call:
        selected["agent"], agent = F("agent_name"), "r.agent"
        selected["sid"], sid = F("id"), "r.sid"
    elif hasattr(source.model, "call"):
        # A row can be stored before its call. It then counts for all agents, and for no single one.
        selected["sid"], agent = F("call_id"), "c.agent_name"
        sid = "r.sid"
        join = "LEFT JOIN monitoring_call c ON c.id = r.sid"
    for number, fact in enumerate(facts):
        parts = [Value(fact.name), *(Cast(each, TextField()) for each in fact.by.values())]
        name = Func(*parts, template="%(expressions)s", arg_joiner=" || ':' || ")
        value = Cast(fact.value, FloatField())
        selected[f"name_{number}"] = Cast(name, TextField())
        selected[f"value_{number}"] = Case(When(fact.where, then=value)) if fact.where else value
    rows = connection.ops.compose_sql(  # type: ignore[attr-defined]
        *source.rows().values(**selected).query.sql_with_params()
    )
    # Postgres would compile a list of VALUES again for each row, which takes longer than the rest.
    pairs = ", ".join(
        f"unnest(ARRAY[{', '.join(f'r.{part}_{number}' for number in range(len(facts)))}])"
        for part in ("name", "value")
    )
    # A sum of 0 need not be stored, but a largest value of 0 differs from no data.
    least = ">= 0" if any(fact.name.startswith(LARGEST) for fact in facts) else "> 0"
    return f"""
        SELECT r.at, {agent} AS agent, {sid} AS sid, f.name, f.value
        FROM ({rows.replace("%", "%%")}) r {join}, LATERAL (SELECT {pairs}) f(name, value)
        WHERE r.at >= %(since)s AND r.at < %(until)s AND f.value {least} AND f.name IS NOT NULL
    """
