"""The headline figures. The dashboard, the API, Prometheus and the alerts all read them here."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import (
    Aggregate,
    Avg,
    Case,
    Count,
    Exists,
    F,
    FloatField,
    Max,
    OuterRef,
    Q,
    QuerySet,
    Sum,
    When,
)

from bridge.records import Leg, Outcome, Result
from monitoring.figures import facts, rollups
from monitoring.models import Call, Node, Outage, Reset

BYTES_PER_MB = 1024 * 1024
DEFAULT_WINDOW_SECONDS = 300
WENT_WELL = (Outcome.COMPLETED, Outcome.TRANSFERRED)

# Calls or outages, each with a `value`. A figure is the mean of the values in a window.
Samples = QuerySet[Any]


def in_window(since: datetime) -> Q:
    """A call or an outage belongs to every window that it overlaps."""
    return Q(ended_at=None) | Q(ended_at__gte=since)


def has_outage() -> Q:
    return Q(Exists(Outage.objects.filter(call=OuterRef("pk"))))


def disconnects() -> Samples:
    """Calls: 1 for each that has had an outage."""
    return Call.objects.annotate(value=_one_if(has_outage()))


def reconnects() -> Samples:
    """Outages that we could have mended: 1 for each that we did."""
    decided = Outage.objects.filter(result__in=[Result.RECOVERED, Result.FAILED, Result.ABANDONED])
    return decided.annotate(value=_one_if(Q(result=Result.RECOVERED)))


def recoveries() -> Samples:
    """Recovered outages, in seconds."""
    return (
        Outage.objects.filter(result=Result.RECOVERED)
        .exclude(recovery_seconds=None)
        .annotate(value=F("recovery_seconds"))
    )


def abandonments() -> Samples:
    """Ended calls: 1 for each that was abandoned."""
    return Call.objects.exclude(ended_at=None).annotate(value=_one_if(Q(outcome=Outcome.ABANDONED)))


def missed_tools() -> Samples:
    """Completed calls of agents that require a tool: 1 for each that never ran it."""
    required = Call.objects.filter(outcome=Outcome.COMPLETED).exclude(required_tool="")
    return required.annotate(value=_one_if(Q(missed_tool=True)))


def losses() -> Samples:
    """Calls that show whether we can serve one: 1 for each that was lost."""
    telling = Call.objects.filter(outcome__in=[*WENT_WELL, Outcome.LOST])
    return telling.annotate(value=_one_if(Q(outcome=Outcome.LOST)))


def count_and_total(samples: Samples, since: datetime) -> tuple[int, float]:
    found = samples.filter(in_window(since)).aggregate(count=Count("pk"), total=Sum("value"))
    return found["count"], found["total"] or 0.0


def heap_mb(now: datetime) -> float | None:
    """Of the largest live node."""
    heap_bytes = Node.live(now).aggregate(largest=Max("heap_bytes"))["largest"]
    return None if heap_bytes is None else heap_bytes / BYTES_PER_MB


def dropped_records(now: datetime) -> int | None:
    """By the live nodes, since they started."""
    dropped: int | None = Node.live(now).aggregate(records=Sum("records_dropped"))["records"]
    return dropped


@dataclass(frozen=True)
class Recovery:
    recovered: int
    mean_seconds: float | None
    p95_seconds: float | None


@dataclass(frozen=True)
class Health:
    """Its fields are the keys of `/api/health`. A figure with no data is None."""

    window_seconds: float
    calls: int
    active_calls: int
    disrupted_calls: int
    disconnect_rate: float | None
    recovered_outages: int
    decided_outages: int
    reconnect_success_rate: float | None
    mean_recovery_seconds: float | None
    p95_recovery_seconds: float | None
    recovery_by_leg: dict[str, Recovery]
    heap_mb: float | None
    session_resets: int
    failed_session_resets: int


def health(window_seconds: float, now: datetime) -> Health:
    since = now - timedelta(seconds=window_seconds)
    if window_seconds <= rollups.LONGEST_UNROLLED.total_seconds():
        calls, disrupted = count_and_total(disconnects(), since)
    else:
        calls, disrupted = count_and_total(disconnects().filter(ended_at=None), since)
        ended = rollups.totals(since, now, facts.ENDED)
        calls, disrupted = calls + int(ended["ended"]), disrupted + ended["ended_disrupted"]
    decided, recovered = count_and_total(reconnects(), since)
    recent = recoveries().filter(in_window(since))
    recovery = _recovery(recent)
    resets_done, resets_failed = session_resets(since)
    return Health(
        window_seconds=window_seconds,
        calls=calls,
        active_calls=Call.objects.filter(ended_at=None).count(),
        disrupted_calls=int(disrupted),
        disconnect_rate=disrupted / calls if calls else None,
        recovered_outages=int(recovered),
        decided_outages=decided,
        reconnect_success_rate=recovered / decided if decided else None,
        mean_recovery_seconds=recovery.mean_seconds,
        p95_recovery_seconds=recovery.p95_seconds,
        recovery_by_leg={leg.value: _recovery(recent.filter(leg=leg)) for leg in Leg},
        heap_mb=heap_mb(now),
        session_resets=resets_done,
        failed_session_resets=resets_failed,
    )


def session_resets(since: datetime) -> tuple[int, int]:
    """Those done, and those that failed."""
    found = Reset.objects.filter(as_of__gte=since).aggregate(
        good=Count("pk", filter=Q(done=True)), bad=Count("pk", filter=Q(done=False))
    )
    return found["good"], found["bad"]


class _P95(Aggregate):
    template = "percentile_cont(0.95) WITHIN GROUP (ORDER BY %(expressions)s)"
    output_field = FloatField()


def _recovery(samples: Samples) -> Recovery:
    return Recovery(
        **samples.aggregate(
            recovered=Count("pk"), mean_seconds=Avg("value"), p95_seconds=_P95("value")
        )
    )


def _one_if(condition: Q) -> Case:
    return Case(When(condition, then=1.0), default=0.0)
