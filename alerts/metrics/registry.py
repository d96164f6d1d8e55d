"""The figures that a rule can watch.

To add one, add it to `METRICS` and give it a runbook in docs/alerts.md. `migrate` then creates its
rule, and the admin, its preview, the API and Prometheus all follow.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Case, F, Q, When

from alerts.core.evaluator import Tier
from alerts.metrics import gauges
from bridge import causes
from bridge.call.caller_leg import SILENT_SECONDS
from bridge.records import Outcome, Result
from bridge.runtime.conditions import BAD_SIGNATURES_KEPT
from monitoring.figures import current

MONITORING_DOWN = "monitoring_down"


@dataclass(frozen=True, kw_only=True)
class Metric:
    key: str
    title: str
    unit: str
    defaults: Mapping[str, Any]  # the fields of its first rule
    per_agent: bool = True
    tiers: tuple[Tier, ...] = tuple(Tier)
    higher_is_worse: bool = True
    inclusive: bool = False
    most: float | None = None  # the highest threshold that could be reached
    # Trouble with the alerts themselves must neither hide in another page nor hide one.
    joins: bool = True

    def unit_of(self, tier: Tier) -> str:
        return self.unit


@dataclass(frozen=True, kw_only=True)
class Sampled(Metric):
    """The mean of a value over the calls or outages in a window."""

    samples: Callable[[], current.Samples]
    bad: Callable[[], Q]  # those whose value is not perfect, in a form that an index can find
    noun: str
    phrase: str  # says what a tally holds, from its {samples} and {total}
    # The field of a bad call that says most about it. Without one, its outages' causes do.
    blame: str = ""
    # Calls in progress count too, and turn bad at their first outage.
    live: bool = False
    # Samples that look good by the figure's definition, and yet are no sign of a recovery.
    unproven: Q = field(default_factory=lambda: Q(pk=""))
    # The figure is the number of bad samples in a row.
    streak: bool = False


Read = Callable[[gauges.Look], gauges.Finding | None]


@dataclass(frozen=True, kw_only=True)
class Gauge:
    label: str  # what a threshold is a limit to
    unit: str
    read: Read


@dataclass(frozen=True, kw_only=True)
class Gauged(Metric):
    read: Read
    label: str = ""
    oncall: Gauge | None = None  # where on-call is paged for another figure than ops is told of
    window_means: str = ""  # empty if it has none

    def gauge(self, tier: Tier) -> Gauge:
        usual = Gauge(label=self.label, unit=self.unit, read=self.read)
        return self.oncall if tier is Tier.ONCALL and self.oncall else usual

    def unit_of(self, tier: Tier) -> str:
        return self.gauge(tier).unit


def _lines(
    record: float | None = None, ops: float | None = None, oncall: float | None = None, **more: int
) -> dict[str, Any]:
    return {"record_threshold": record, "ops_threshold": ops, "oncall_threshold": oncall, **more}


def _recoveries() -> current.Samples:
    """Nothing that we do can shorten the wait that shows a stream to have gone silent."""
    wait = Case(When(cause=causes.STREAM_SILENT, then=SILENT_SECONDS), default=0.0)
    samples: current.Samples = current.recoveries().annotate(value=F("value") - wait)
    return samples


_ALL = (
    Sampled(
        key="disconnect_rate",
        title="Disconnect rate",
        unit="%",
        defaults=_lines(5, 10, 20, minimum=100, oncall_minimum=40),
        samples=current.disconnects,
        bad=current.has_outage,
        noun="calls",
        phrase="{total:,.0f} of {samples:,} calls disrupted",
        live=True,
        unproven=Q(outcome=Outcome.LOST),
    ),
    Sampled(
        key="reconnect_success",
        title="Reconnect success",
        unit="%",
        defaults=_lines(record=95, oncall=80, minimum=30, oncall_minimum=30),
        samples=current.reconnects,
        bad=lambda: ~Q(result=Result.RECOVERED),
        noun="outages",
        phrase="{total:,.0f} of {samples:,} outages recovered",
        higher_is_worse=False,
    ),
    Sampled(
        key="mean_recovery",
        title="Mean recovery time",
        unit="s",
        defaults=_lines(3, 5, minimum=10, oncall_minimum=10),
        samples=_recoveries,
        bad=Q,
        noun="recoveries",
        phrase="mean of {samples:,} recoveries",
    ),
    Gauged(
        key="heap",
        title="Heap usage",
        unit="MB",
        defaults=_lines(ops=500, oncall=1000),
        read=gauges.heap,
        per_agent=False,
    ),
    Gauged(
        key="session_overdue",
        title="Session overdue",
        unit="s",
        defaults=_lines(ops=120),
        read=gauges.session_overdue,
        label="time past its reset",
    ),
    Sampled(
        key="missed_tool",
        title="Missed tool",
        unit="%",
        defaults=_lines(record=0),
        samples=lambda: current.missed_tools().filter(caller_turns__gte=3),
        bad=lambda: Q(missed_tool=True),
        noun="calls",
        phrase="{total:,.0f} of {samples:,} calls ended without the required tool",
        blame="required_tool",
    ),
    Sampled(
        key="abandonment",
        title="Abandonment",
        unit="%",
        defaults=_lines(ops=5, minimum=100, oncall_minimum=100),
        samples=current.abandonments,
        bad=lambda: Q(outcome=Outcome.ABANDONED),
        noun="calls",
        phrase="{total:,.0f} of {samples:,} callers hung up during an outage",
        unproven=Q(outcome=Outcome.LOST),
    ),
    Sampled(
        key="lost_in_a_row",
        title="Calls lost in a row",
        unit="calls",
        defaults=_lines(oncall=3),
        samples=current.losses,
        bad=lambda: Q(outcome=Outcome.LOST),
        noun="calls",
        phrase="the last {total:,.0f} could not be served",
        blame="cause",
        streak=True,
        inclusive=True,
    ),
    Gauged(
        key="provider_refused",
        title="Provider refuses us",
        unit="s",
        defaults=_lines(oncall=0),
        read=gauges.provider_refused,
        label="time refused",
    ),
    Gauged(
        key="provider_down",
        title="Provider down",
        unit="s",
        defaults=_lines(ops=0, oncall=60),
        read=gauges.first_provider_down,
        label="time on the fallback",
        oncall=Gauge(
            label="time with every provider down", unit="s", read=gauges.every_provider_down
        ),
    ),
    Gauged(
        key="rate_limited",
        title="Rate limit reached",
        unit="calls",
        defaults=_lines(ops=0),
        read=gauges.rate_limited_calls,
        label="calls held up",
        window_means="for which a call that was held up counts",
    ),
    Gauged(
        key="node_lost",
        title="Node lost",
        unit="nodes",
        defaults=_lines(ops=0, oncall=60),
        read=gauges.vanished_nodes,
        label="nodes that vanished",
        oncall=Gauge(label="time with no node ready", unit="s", read=gauges.no_node_ready),
        window_means="for which a node that has vanished counts",
        per_agent=False,
    ),
    Gauged(
        key="webhooks_refused",
        title="Twilio's webhooks refused",
        unit="bad signatures",
        defaults=_lines(ops=3, window_seconds=600),
        read=gauges.bad_signatures,
        window_means="in which there has to be no good signature",
        per_agent=False,
        inclusive=True,
        most=BAD_SIGNATURES_KEPT,
    ),
    Gauged(
        key="records_dropped",
        title="Records dropped",
        unit="records",
        defaults=_lines(ops=0),
        read=gauges.records_dropped,
        window_means="for which a node that has dropped a record counts",
        per_agent=False,
    ),
    Gauged(
        key=MONITORING_DOWN,
        title="Monitoring down",
        unit="s",
        defaults=_lines(oncall=60, hold_seconds=0, repeat_minutes=0),
        read=gauges.last_evaluation,
        label="time without an evaluation",
        tiers=(Tier.ONCALL,),
        per_agent=False,
        joins=False,
    ),
    Gauged(
        key="destination_failing",
        title="Destination failing",
        unit="destinations",
        defaults=_lines(ops=0, oncall=0, window_seconds=120, hold_seconds=0, repeat_minutes=0),
        read=gauges.failing_destinations,
        label="destinations failing",
        oncall=Gauge(
            label="given up on, with no way to tell ops",
            unit="destinations",
            read=gauges.ops_cut_off,
        ),
        window_means="for which a destination may fail while it is being retried",
        per_agent=False,
        joins=False,
    ),
)
METRICS: dict[str, Sampled | Gauged] = {metric.key: metric for metric in _ALL}


def title_of(key: str) -> str:
    """A figure that only a newer release has is named after its key."""
    return METRICS[key].title if key in METRICS else key.replace("_", " ").capitalize()
