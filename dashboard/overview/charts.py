"""The overview's history, for one range and agent."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode
from weakref import WeakValueDictionary

from django.core.cache import cache
from django.db.models import Q
from django.template.loader import render_to_string

from alerts.core.evaluator import Tier
from alerts.incidents import wording
from alerts.models import Incident, Rule
from bridge.records import Result
from common.formatting import scale, show
from dashboard.overview import outage_tables
from monitoring.figures import facts, history
from monitoring.figures.current import BYTES_PER_MB
from monitoring.figures.history import History, Span
from monitoring.models import Node

# Each with its step, and for how many seconds a reading of it stands.
RANGES = {
    "15m": (timedelta(minutes=15), timedelta(seconds=15), 3),
    "1h": (timedelta(hours=1), timedelta(minutes=1), 5),
    "6h": (timedelta(hours=6), timedelta(minutes=15), 15),
    "24h": (timedelta(days=1), timedelta(minutes=15), 30),
    "7d": (timedelta(days=7), timedelta(hours=2), 60),
    "30d": (timedelta(days=30), timedelta(hours=6), 120),
}
MOST_MARKS = 60

Figure = Callable[[Span], float | None]
# So that a month that is slow to read holds up no other view, and least of all the live figures.
_reading: WeakValueDictionary[str, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class View:
    range: str = "1h"
    agent: str | None = None

    @classmethod
    def of(cls, query: Mapping[str, Any]) -> "View":
        agent = str(query.get("agent") or "").replace("\0", "")[:80]
        return cls(query["range"] if query.get("range") in RANGES else cls.range, agent or None)

    @property
    def fresh_seconds(self) -> int:
        return RANGES[self.range][2]


@dataclass(frozen=True)
class Chart:
    key: str  # also that of the rule whose lines it shows, if there is one
    title: str
    unit: str
    lines: Mapping[str, Figure]
    total: Callable[[Span], str]
    calls: Callable[[Span], Mapping[str, object]] = lambda _: {}
    counts: bool = False  # bars for each step, and not a line over windows


def shown(value: float | None, unit: str) -> str:
    return "no data" if value is None else show(value, unit)


def _ratio(value: float | None, part: float, whole: float, noun: str) -> str:
    return f"{shown(value, '%')}: {part:,.0f} of {show(whole, noun)}" if whole else "no data"


def _times(span: Span, histogram: str) -> str:
    mean, p95 = span.mean(histogram), span.p95(histogram)
    return "no data" if mean is None else f"mean {shown(mean, 's')}, p95 about {p95:.1f} s"


def _let_down(span: Span) -> int:
    return span.count("outcome:lost") + span.count("outcome:abandoned")


CHARTS = (
    Chart(
        "calls",
        "Calls ended",
        "",
        {"all": lambda span: span.count("ended"), "lost or abandoned": _let_down},
        lambda span: f"{span.count('ended'):,}, of which {_let_down(span):,} lost or abandoned",
        lambda _: {"figure": "ended"},
        counts=True,
    ),
    Chart(
        "disconnect_rate",
        "Disconnect rate",
        "%",
        {"disrupted": lambda span: span.disconnect_rate},
        lambda span: _ratio(span.disconnect_rate, span.disrupted, span.calls, "calls"),
        lambda _: {"figure": "disconnect_rate"},
    ),
    Chart(
        "reconnect_success",
        "Reconnect success",
        "%",
        {"recovered": lambda span: span.reconnect_success},
        lambda s: _ratio(s.reconnect_success, s.outages(Result.RECOVERED), s.decided, "outages"),
        lambda _: {"figure": "reconnect_success"},
    ),
    Chart(
        "mean_recovery",
        "Recovery time",
        "s",
        {"mean": lambda span: span.mean("recovery"), "p95": lambda span: span.p95("recovery")},
        lambda span: _times(span, "recovery"),
        lambda _: {"figure": "mean_recovery"},
    ),
    Chart(
        "reply",
        "Reply latency",
        "s",
        {"mean": lambda span: span.mean("reply"), "p95": lambda span: span.p95("reply")},
        lambda span: _times(span, "reply"),
        lambda span: {
            "slower": max([0, *(b for b in facts.BOUNDS if b < (span.p95("reply") or 0))])
        },
    ),
    Chart(
        "session_resets",
        "Session resets",
        "",
        {
            "all": lambda span: span.count("reset:done") + span.count("reset:failed"),
            "failed": lambda span: span.count("reset:failed"),
        },
        lambda span: f"{span.count('reset:done'):,} done, {span.count('reset:failed'):,} failed",
        lambda _: {"figure": "session_resets"},
        counts=True,
    ),
    Chart(
        "heap",
        "Heap of the largest node",
        "MB",
        {"largest": lambda span: span.largest("heap_bytes", BYTES_PER_MB)},
        lambda span: f"at most {shown(span.largest('heap_bytes', BYTES_PER_MB), 'MB')}",
    ),
    Chart(
        "lag",
        "Event-loop lag",
        "ms",
        {"worst": lambda span: span.largest("lag_seconds", 0.001)},
        lambda span: f"at most {shown(span.largest('lag_seconds', 0.001), 'ms')}",
    ),
)


def past(view: View, now: datetime) -> History:
    """Shared by whoever asks within its time. One is read at once, so a crowd makes one query."""
    key = f"history/{view.range}/{(view.agent or '').encode().hex()[:200]}"
    found: History | None = cache.get(key)
    if found is None:
        with _reading.setdefault(key, threading.Lock()):
            span, step, seconds = RANGES[view.range]
            found = cache.get_or_set(
                key, lambda: history.read(span, step, view.agent, now), seconds - 1
            )
    assert found is not None
    return found


def parts(view: View, now: datetime) -> dict[str, Any]:
    found = past(view, now)
    rules = Rule.objects.filter(Q(agent=None) | Q(agent__name=view.agent or ""))
    policies = {rule.key: rule.policy() for rule in rules.filter(key__in=[c.key for c in CHARTS])}

    def link(**filters: object) -> str:
        query = {**filters, "agent": view.agent, "from": int(found.since.timestamp())}
        return "/calls/?" + urlencode({k: v for k, v in query.items() if v is not None})

    def drawn(chart: Chart) -> dict[str, Any]:
        spans = found.steps if chart.counts or chart.key in ("heap", "lag") else found.windows
        lines, times = policies[chart.key].lines if chart.key in policies else {}, scale(chart.unit)
        return {
            "key": chart.key,
            "unit": chart.unit,
            "counts": chart.counts,
            "total": chart.total(found.whole).replace("at most no data", "no data"),
            "href": link(**chart.calls(found.whole)),
            "looks_back": 0 if spans is found.steps else history.WINDOW.total_seconds(),
            "series": {
                label: [
                    None if (v := figure(span)) is None else round(v * times, 3) for span in spans
                ]
                for label, figure in chart.lines.items()
            },
            "limits": [
                {"tier": tier, "label": wording.tier_name(tier), "value": line.threshold * times}
                for tier, line in lines.items()
            ],
        }

    tables = {
        "causes": outage_tables.causes(found.whole, link),
        "waits": outage_tables.waits(found.whole),
        "link": link(outcome="abandoned"),
    }
    return {
        "charts": {
            "since": found.since.timestamp(),
            "step": found.step.total_seconds(),
            "marks": list(_marks(view, found)),
            "charts": [drawn(chart) for chart in CHARTS],
        },
        "causes": render_to_string("dashboard/sections/causes.html", tables),
        "waits": render_to_string("dashboard/sections/waits.html", tables),
    }


def _marks(view: View, found: History) -> Iterator[dict[str, Any]]:
    told = Incident.objects.filter(opened_at__gte=found.since).exclude(peak_tier=Tier.RECORD)
    if view.agent:
        told = told.filter(Q(rule__agent=None) | Q(rule__agent__name=view.agent))
    for incident in told.select_related("rule__agent")[:MOST_MARKS]:
        label = f"{incident.rule} ({incident.get_peak_tier_display()})"
        yield {"at": incident.opened_at.timestamp(), "kind": incident.peak_tier, "label": label}
    starts = Node.objects.filter(started_at__gte=found.since).order_by("-started_at")
    by_step = {
        (at - found.since) // found.step: at
        for at in starts.values_list("started_at", flat=True)[:1000]
    }
    for at in list(by_step.values())[:MOST_MARKS]:
        yield {"at": at.timestamp(), "kind": "deploy", "label": "Deploy or restart"}
