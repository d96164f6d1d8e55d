"""Builds the whole deployment's Prometheus series. They come from Postgres, so nodes agree."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import accumulate, product

from django.db import connection
from django.db.models import Sum
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from bridge import causes
from bridge.models import Agent
from bridge.records import Leg, Outcome, Result
from monitoring.figures import current, definitions, rollups
from monitoring.figures.definitions import FIGURES
from monitoring.figures.facts import Fact, Sums
from monitoring.figures.kinds import BOUNDS, Duration, RowFigure, Share
from monitoring.models import Node
from monitoring.privacy import retention


def families(now: datetime) -> Iterator[Metric]:
    yield from _figure_gauges(now)
    yield from _node_gauges(now)
    # Every agent's counters start at 0, or Prometheus' `rate` would miss their first increase.
    agents = {name: Sums({}) for name in Agent.objects.values_list("name", flat=True)}
    agents |= rollups.totals_by_agent()
    yield from _call_counters(agents)
    yield from _outage_counters(agents)
    yield from _figure_counters(agents)
    yield from _node_counters()


def _figure_gauges(now: datetime) -> Iterator[Metric]:
    """Yields each figure's gauges. One with no data has no sample, since 0 could look healthy."""
    seconds = current.DEFAULT_WINDOW_SECONDS
    figures = [f for f in FIGURES.values() if any(output.gauge for output in f.published)]
    for figure, measured in current.measure(figures, seconds, now).items():
        ending = f" over the last {seconds} s." if isinstance(figure, RowFigure) else "."
        for output in figure.published:
            if output.gauge:
                name, value = f"steadyline_{output.gauge}", getattr(measured, output.quantity)
                yield GaugeMetricFamily(name, output.meaning + ending, value=value)


def _node_gauges(now: datetime) -> Iterator[Metric]:
    for name, value, meaning in (
        ("active_calls", current.active_calls(), "Calls in progress."),
        (
            "dropped_records",
            current.dropped_records(now),
            "Records that live nodes could not keep.",
        ),
        ("live_nodes", Node.live(now).count(), "Nodes with a recent heartbeat."),
        ("ready_nodes", Node.live(now).filter(ready=True).count(), "Live nodes that take calls."),
    ):
        yield GaugeMetricFamily(f"steadyline_{name}", meaning, value=value)
    bad = GaugeMetricFamily(
        "steadyline_bad_messages",
        "Malformed messages since the live nodes started.",
        labels=["leg"],
    )
    for leg in Leg:
        bad.add_metric(
            [leg], Node.live(now).aggregate(n=Sum(f"bad_{leg}_messages", default=0))["n"]
        )
    yield bad


def _counter(
    name: str, meaning: str, agents: dict[str, Sums], fact: Fact, **labels: Iterable[str]
) -> Metric:
    """Returns a fact as a counter. `labels` holds all the values of each of its dimensions."""
    family = CounterMetricFamily(f"steadyline_{name}", meaning, labels=["agent", *labels])
    for (agent, sums), values in product(agents.items(), product(*labels.values())):
        family.add_metric([agent, *values], sums.get(fact, *values))
    return family


def _call_counters(agents: dict[str, Sums]) -> Iterator[Metric]:
    outcomes = [outcome for outcome in Outcome if outcome is not Outcome.ACTIVE]
    _, disrupted = definitions.DISCONNECT_RATE.ended_facts
    ended, missed = definitions.CALLS_BY_OUTCOME, definitions.CALLS_THAT_MISSED_TOOL
    yield _counter("calls", "Calls that have ended.", agents, ended, outcome=outcomes)
    yield _counter("disrupted_calls", "Ended calls that had an outage.", agents, disrupted)
    yield _counter("missed_tool_calls", "Calls that never ran the required tool.", agents, missed)
    tokens = CounterMetricFamily(
        "steadyline_tokens", "Tokens of calls that have ended.", labels=["agent", "kind"]
    )
    for (agent, sums), (kind, fact) in product(agents.items(), definitions.TOKENS.items()):
        tokens.add_metric([agent, kind], sums.get(fact))
    yield tokens


def _outage_counters(agents: dict[str, Sums]) -> Iterator[Metric]:
    results = [result for result in Result if result is not Result.OPEN]
    by_result: Counter[tuple[str, ...]] = Counter(dict.fromkeys(product(agents, Leg, results), 0))
    by_cause: Counter[tuple[str, ...]] = Counter()
    for agent, sums in agents.items():
        for (leg, result, cause), count in sums.breakdown(definitions.OUTAGES_BY_CAUSE):
            by_result[agent, leg, result] += int(count)
            by_cause[leg, causes.meaning(cause).label] += int(count)
    for name, labels, counts in (
        ("outages", ["agent", "leg", "result"], by_result.items()),
        ("outage_causes", ["leg", "cause"], by_cause.items()),
    ):
        family = CounterMetricFamily(
            f"steadyline_{name}", "Outages that have ended.", labels=labels
        )
        for values, count in counts:
            family.add_metric(values, count)
        yield family


def _figure_counters(agents: dict[str, Sums]) -> Iterator[Metric]:
    """Yields a histogram for each duration, and a counter for each share that has its own fact."""
    for figure in FIGURES.values():
        if isinstance(figure, Duration) and figure.is_rolled_up:
            yield _histogram(figure, agents)
        elif (
            isinstance(figure, Share)
            and figure.is_rolled_up
            and figure.has_counter
            and not figure.read_from
        ):
            meaning = f"{figure.title}: {figure.noun} by result."
            yield _counter(figure.key, meaning, agents, *figure.facts, result=figure.results)


def _histogram(figure: Duration, agents: dict[str, Sums]) -> Metric:
    buckets, seconds = figure.facts
    family = HistogramMetricFamily(
        f"steadyline_{seconds.name}",
        f"{figure.chart_title or figure.title}.",
        labels=["agent", *figure.by],
    )
    bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
    for (agent, sums), values in product(agents.items(), product(*figure.by.values())):
        counts = accumulate(sums.get(buckets, *values, index) for index in range(len(bounds)))
        cumulative = list(zip(bounds, counts, strict=True))
        family.add_metric([agent, *values], cumulative, sums.get(seconds, *values))
    return family


def _node_counters() -> Iterator[Metric]:
    """Yields counts summed over every node that there has ever been.

    One statement reads both the nodes and the deleted nodes' totals, so that a node that is being
    deleted is counted exactly once.
    """
    sums = (
        f"(SELECT coalesce(sum({name}), 0) FROM monitoring_node) + (SELECT coalesce(sum(value), 0) "
        f"FROM monitoring_total WHERE scope = '{retention.DELETED_NODES}' AND name = '{name}')"
        for name in retention.NODE_COUNTS
    )
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(sums)}")
        dropped, *malformed = cursor.fetchone()
    meaning = "Records that nodes could not keep."
    yield CounterMetricFamily("steadyline_records_dropped", meaning, value=dropped)
    family = CounterMetricFamily(
        "steadyline_malformed_messages", "Malformed messages.", labels=["leg"]
    )
    for leg, count in zip(Leg, malformed, strict=True):
        family.add_metric([leg], count)
    yield family
