"""The fleet's figures for Prometheus. They come from Postgres, so any node gives the same."""

from collections.abc import Iterator
from datetime import datetime

from django.db.models import Sum
from prometheus_client.core import GaugeMetricFamily

from bridge.call.records import Leg
from monitoring import figures
from monitoring.models import Node


def families(now: datetime) -> Iterator[GaugeMetricFamily]:
    """A figure with no data is left out, because a zero would read as good news."""
    health = figures.health(figures.DEFAULT_WINDOW_SECONDS, now)
    heap_bytes = health.heap_mb and health.heap_mb * figures.BYTES_PER_MB
    dropped = figures.dropped_records(now)
    lately = f"over the last {figures.DEFAULT_WINDOW_SECONDS} s."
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
