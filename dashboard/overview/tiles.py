"""The five headline figures, ready to be shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache

from alerts.core.evaluator import Tier
from alerts.incidents import wording
from alerts.metrics.registry import Sampled
from alerts.models import Incident, Rule
from common.formatting import duration, show
from dashboard.overview import charts
from monitoring.figures import current
from monitoring.figures.history import History

RULES = ("disconnect_rate", "reconnect_success", "mean_recovery", "heap")
# A figure within this share of the last hour's is steady.
STEADY = 0.15


@dataclass(frozen=True)
class Tile:
    key: str
    title: str
    value: str  # empty when there is no data
    evidence: str
    href: str
    spark: str  # an SVG path, 100 wide and 20 high
    trend: str = ""
    lines: Sequence[str] = ()
    tier: str = ""
    note: str = ""


def headline(incidents: list[Incident], now: datetime) -> list[Tile]:
    """Each is over its rule's own window, so that it and its alert tell the same story."""
    tiers = {incident.rule_id: Tier.read(incident.tier) for incident in incidents}
    health = cache(lambda seconds: current.health(seconds, now))
    hour = charts.past(charts.View("1h"), now)
    rules = Rule.objects.filter(key__in=RULES, agent=None)
    tiles = [_for_rule(r, tiers.get(r.pk), health(r.window_seconds), hour) for r in rules]
    usual = health(current.DEFAULT_WINDOW_SECONDS)
    resets = Tile(
        key="session_resets",
        title="Session resets",
        value=f"{usual.session_resets:,}",
        evidence=f"done in {duration(usual.window_seconds)}; {usual.failed_session_resets} failed",
        href=_link("session_resets", usual),
        spark=_spark(hour.line(lambda span: span.count("reset:done"))),
        trend=f"last hour {hour.whole.count('reset:done'):,}",
    )
    overdue = [each.tier for each in incidents if each.rule.key == "session_overdue"]
    return [
        *tiles,
        replace(resets, tier=overdue[0], note="A session is overdue") if overdue else resets,
    ]


def _for_rule(rule: Rule, tier: Tier | None, health: current.Health, hour: History) -> Tile:
    metric, policy, span = rule.metric, rule.policy(), duration(rule.window_seconds)
    recovered, p95 = health.recovered_outages, charts.shown(health.p95_recovery_seconds, "s")
    value, count, evidence = {
        "disconnect_rate": (
            health.disconnect_rate,
            health.calls,
            f"{health.disrupted_calls:,} of {show(health.calls, 'calls')} disrupted in {span}",
        ),
        "reconnect_success": (
            health.reconnect_success_rate,
            health.decided_outages,
            f"{recovered:,} of {show(health.decided_outages, 'outages')} recovered in {span}",
        ),
        "mean_recovery": (
            health.mean_recovery_seconds,
            health.recovered_outages,
            f"p95 {p95}; {recovered:,} recovered in {span}",
        ),
        "heap": (health.heap_mb, 1, "the largest live node" if health.heap_mb else "no live node"),
    }[rule.key]
    note = ""
    if isinstance(metric, Sampled) and value is None:
        evidence = f"no {metric.noun} in {span}"
    elif isinstance(metric, Sampled) and value is not None:
        for crossed, line in policy.lines.items():
            unraised = tier is None or crossed.rank > tier.rank
            if unraised and count < line.minimum and policy.crosses(value, crossed):
                note = (
                    f"Past the {wording.tier_name(crossed)} line, on too few {metric.noun} to alert"
                )
    figure = next(iter(next(each for each in charts.CHARTS if each.key == rule.key).lines.values()))
    return Tile(
        key=rule.key,
        title=metric.title,
        value="" if value is None else show(value, metric.unit),
        evidence=evidence,
        href=_link(rule.key, health) if isinstance(metric, Sampled) else "/calls/?outcome=active",
        spark=_spark(hour.line(figure)),
        trend=_trend(value, figure(hour.whole), rule),
        lines=wording.lines(rule),
        tier=tier or "",
        note=note,
    )


def _link(key: str, health: current.Health) -> str:
    """It is relative to now, so that the tile need not be sent again each second."""
    return f"/calls/?figure={key}&from=-{health.window_seconds:.0f}"


def _trend(value: float | None, usual: float | None, rule: Rule) -> str:
    if usual is None:
        return ""
    words = f"{'peak' if rule.key == 'heap' else 'last hour'} {show(usual, rule.metric.unit)}"
    if value is None:
        return words
    now, before = rule.policy().badness(value), rule.policy().badness(usual)
    if abs(now - before) <= STEADY * max(now, before):
        return f"→ steady; {words}"
    return f"{'↑ up' if value > usual else '↓ down'}; {words}"


def _spark(values: Sequence[float | None]) -> str:
    top = max((value for value in values if value is not None), default=0) or 1
    points = [
        f"{'L' if index and values[index - 1] is not None else 'M'}"
        f"{100 * index / (len(values) - 1):.1f} {19 - 18 * value / top:.1f}h0"
        for index, value in enumerate(values)
        if value is not None
    ]
    return "".join(points)
