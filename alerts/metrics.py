"""The figures that a rule can watch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Case, F, Q, When

from bridge.call.caller_leg import SILENT_CAUSE, SILENT_SECONDS
from bridge.call.records import Outcome
from monitoring import figures


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    unit: str  # as people type a threshold
    # Says what a tally holds. It may use {count} and {total}.
    phrase: str
    noun: str
    # The samples, leaving out any trouble from before the given time. None for the heap, which is
    # read as it is now and has no window.
    samples: Callable[[datetime | None], figures.Samples] | None
    higher_is_worse: bool = True
    # Samples that look good by the figure's definition, and yet are no sign of a recovery.
    unproven: Q = field(default_factory=Q)
    # What a rule takes off each sample's value before it judges it.
    allowance: Case | float = 0.0

    @property
    def is_rate(self) -> bool:
        return self.unit == "%"

    @property
    def scale(self) -> int:
        return 100 if self.is_rate else 1

    def judged(self, trouble_since: datetime | None) -> figures.Samples:
        assert self.samples is not None
        judged: figures.Samples = self.samples(trouble_since).annotate(
            value=F("value") - self.allowance
        )
        return judged

    def show(self, value: float) -> str:
        decimals = {"%": 1, "s": 2, "MB": 0}[self.unit]
        number = f"{round(value * self.scale, decimals):,g}"
        return f"{number}%" if self.is_rate else f"{number} {self.unit}"


METRICS = {
    metric.key: metric
    for metric in (
        Metric(
            key="disconnect_rate",
            title="Disconnect rate",
            unit="%",
            phrase="{total:.0f} of {count} calls disrupted",
            noun="calls",
            samples=figures.disconnects,
            unproven=Q(outcome=Outcome.LOST, value=0),
        ),
        Metric(
            key="reconnect_success",
            title="Reconnect success",
            unit="%",
            phrase="{total:.0f} of {count} outages recovered",
            noun="outages",
            samples=lambda _: figures.reconnects(),
            higher_is_worse=False,
        ),
        Metric(
            key="mean_recovery",
            title="Mean recovery time",
            unit="s",
            phrase="mean of {count} recoveries",
            noun="recoveries",
            samples=lambda _: figures.recoveries(),
            allowance=Case(When(cause=SILENT_CAUSE, then=SILENT_SECONDS), default=0.0),
        ),
        Metric(
            key="heap",
            title="Heap usage",
            unit="MB",
            phrase="the largest live node",
            noun="nodes",
            samples=None,
        ),
    )
}
