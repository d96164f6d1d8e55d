"""The fleet's figures for Prometheus. They come from Postgres, so any node gives the same."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import accumulate, product
from typing import Any

from django.db import connection
from django.db.models import Max, Sum
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from bridge import causes
from bridge.models import Agent
from bridge.records import Leg, Outcome, Result
from monitoring.figures import current, facts, rollups
from monitoring.figures.history import Span
from monitoring.models import NODE_LIVE_FOR, Node, Sample, Total
from monitoring.privacy import retention


def families(now: datetime) -> Iterator[Metric]:
    yield from _gauges(now)
    yield from _counters()


def _gauges(now: datetime) -> Iterator[Metric]:
    """A figure with no data is left out, because a zero would read as good news."""
    health = current.health(current.DEFAULT_WINDOW_SECONDS, now)
    heap_bytes = health.heap_mb and health.heap_mb * current.BYTES_PER_MB
    dropped = current.dropped_records(now)
    lag = Sample.objects.filter(as_of__gte=now - NODE_LIVE_FOR).aggregate(
        worst=Max("loop_lag_seconds")
    )
    lately = f"over the last {current.DEFAULT_WINDOW_SECONDS} s."
    for name, value, meaning in (
        ("active_calls", health.active_calls, "Calls in progress."),
        ("recent_calls", health.calls, f"Calls in progress at any time {lately}"),
        ("disconnect_ratio", health.disconnect_rate, f"Share of calls with an outage {lately}"),
        (
            "reconnect_success_ratio",
            health.reconnect_success_rate,
            f"Share of outages that recovered {lately}",
        ),
        ("mean_recovery_seconds", health.mean_recovery_seconds, f"Mean recovery time {lately}"),
        ("p95_recovery_seconds", health.p95_recovery_seconds, f"p95 of recovery time {lately}"),
        ("recent_session_resets", health.session_resets, f"Planned resets done {lately}"),
        ("heap_bytes", heap_bytes, "Anonymous resident memory of the largest live node."),
        ("dropped_records", dropped, "Records that the live nodes could not keep."),
        ("live_nodes", Node.live(now).count(), "Nodes with a recent heartbeat."),
        ("ready_nodes", Node.live(now).filter(ready=True).count(), "Live nodes that take calls."),
        (
            "loop_lag_seconds",
            lag["worst"],
            "The longest that any node's event loop was late in the last 30 s.",
        ),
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


def _counters() -> Iterator[Metric]:
    """Each starts at 0, or a rate would miss its first increase."""
    totals: dict[str, Any] = {
        name: Counter() for name in Agent.objects.values_list("name", flat=True)
    }
    rows = Total.objects.filter(scope__startswith=rollups.AGENT).values_list(
        "scope", "name", "value"
    )
    for scope, name, value in rows:
        totals.setdefault(scope.removeprefix(rollups.AGENT), Counter())[name] = value
    agents = {name: Span(found, 0, 0) for name, found in totals.items()}

    def counter(name: str, meaning: str, fact: str, **labels: Iterable[str]) -> Metric:
        family = CounterMetricFamily(f"steadyline_{name}", meaning, labels=["agent", *labels])
        for (agent, span), values in product(agents.items(), product(*labels.values())):
            family.add_metric([agent, *values], span.facts[":".join([fact, *values])])
        return family

    outcomes = [outcome for outcome in Outcome if outcome is not Outcome.ACTIVE]
    yield counter("calls", "Calls that have ended.", "outcome", outcome=outcomes)
    yield counter("disrupted_calls", "Ended calls that had an outage.", "ended_disrupted")
    yield counter("missed_tool_calls", "Calls that never ran the required tool.", "missed_tool")
    yield counter("session_resets", "Planned resets.", "reset", result=["done", "failed"])
    yield counter("tokens", "Tokens of calls that have ended.", "tokens", kind=["input", "output"])
    yield from _outages(agents)
    yield from _histograms(agents)
    yield from _node_counters()


def _outages(agents: dict[str, Span]) -> Iterator[Metric]:
    results = [result for result in Result if result is not Result.OPEN]
    by_result: Counter[tuple[str, ...]] = Counter(dict.fromkeys(product(agents, Leg, results), 0))
    by_cause: Counter[tuple[str, ...]] = Counter()
    for agent, span in agents.items():
        for (leg, result, cause), count in span.parts("outage"):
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


def _histograms(agents: dict[str, Span]) -> Iterator[Metric]:
    def add(
        family: HistogramMetricFamily, labels: list[str], span: Span, name: str, part: str
    ) -> None:
        counts = (span.facts[f"{name}{part}:{index}"] for index in range(len(facts.BOUNDS) + 1))
        bounds = [*(str(float(bound)) for bound in facts.BOUNDS), "+Inf"]
        buckets = list(zip(bounds, accumulate(counts), strict=True))
        family.add_metric(labels, buckets, span.facts[f"{name}_seconds{part}"])

    recovery = HistogramMetricFamily(
        "steadyline_recovery_seconds", "Recovery time.", labels=["agent", "leg"]
    )
    reply = HistogramMetricFamily("steadyline_reply_seconds", "Reply latency.", labels=["agent"])
    for agent, span in agents.items():
        add(reply, [agent], span, "reply", "")
        for leg in Leg:
            add(recovery, [agent, leg], span, "recovery", f":{leg}")
    yield from (recovery, reply)


def _node_counters() -> Iterator[Metric]:
    """Of every node that there has ever been. It is one statement, so that a node that is being
    deleted is counted exactly once."""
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
