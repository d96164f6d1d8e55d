"""Builds the overview's tiles: each headline figure's value now, with its last hour."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.urls import reverse

from alerts.core.evaluator import Tier
from alerts.incidents import wording
from alerts.models import Incident, Rule
from common.formatting import duration, show
from dashboard.overview import charts
from monitoring.figures import current
from monitoring.figures.definitions import FIGURES, SESSION_RESETS
from monitoring.figures.history import History
from monitoring.figures.kinds import Duration, Figure, Measurement, RowFigure, SuccessCount

# A figure is steady if its distance from perfect, now and over the last hour, differs by no more
# than this share of the larger.
STEADY = 0.15


@dataclass(frozen=True)
class Tile:
    key: str
    title: str
    value: str  # empty when there is no data
    evidence: str
    href: str
    spark: str  # an SVG path, 100 wide and 20 high
    trend: str
    thresholds: Sequence[str]
    tier: str  # of its open incident, if it has one
    note: str


def build(incidents: list[Incident], now: datetime) -> list[Tile]:
    """Returns the tiles, with those that have a rule first."""
    hour = charts.past(charts.View("1h"), now)
    figures = [figure for figure in FIGURES.values() if figure.tile]
    for_all = Rule.known().filter(key__in=[figure.key for figure in figures], agent=None)
    rules = {rule.key: rule for rule in for_all}
    figures.sort(key=lambda figure: figure.key not in rules)
    return [_tile(figure, rules.get(figure.key), incidents, hour, now) for figure in figures]


def _tile(
    figure: Figure, rule: Rule | None, incidents: list[Incident], hour: History, now: datetime
) -> Tile:
    """Measures over the rule's window, unstretched. `_note` explains where the rule differs."""
    seconds = rule.window_seconds if rule else current.DEFAULT_WINDOW_SECONDS
    found = current.measure([figure], seconds, now)[figure]
    tier = next((Tier.read(each.tier) for each in incidents if each.rule == rule), None)
    note = _note(figure, found, rule, tier) if rule and isinstance(figure, RowFigure) else ""
    if figure is SESSION_RESETS:
        tier = next((Tier.read(i.tier) for i in incidents if i.rule.key == "session_overdue"), None)
        note = "A session is overdue" if tier else ""
    # The link is relative to now, so that it does not change and have to be sent every second.
    query = {"figure": figure.key, "from": f"-{seconds}"}
    return Tile(
        key=figure.key,
        title=figure.title,
        value="" if found.value is None else show(found.value, figure.unit).strip(),
        evidence=_evidence(figure, found, duration(seconds)),
        href=reverse(
            "calls", query=query if isinstance(figure, RowFigure) else {"outcome": "active"}
        ),
        spark=_spark([window.measure(figure).value for window in hour.windows]),
        trend=_trend(figure, found.value, hour.whole.measure(figure).value),
        thresholds=wording.thresholds(rule) if rule else (),
        tier=tier or "",
        note=note,
    )


def _evidence(figure: Figure, found: Measurement, span: str) -> str:
    """Returns the counts behind a tile's value."""
    if not isinstance(figure, RowFigure):
        return "the largest live node" if found.value else "no live node"
    if found.value is None:
        return f"no {figure.noun} in {span}"
    words = f"{figure.describe(found.samples, found.total or 0)} in {span}"
    return f"{words}; p95 {charts.shown(found.p95, 's')}" if isinstance(figure, Duration) else words


def _note(figure: RowFigure, found: Measurement, rule: Rule, tier: Tier | None) -> str:
    """Explains why the rule may not be alerting on the value that the tile shows."""
    if found.value is None:
        return ""
    policy, judged = rule.policy(), found.value - found.excused / found.samples
    notes = []
    if found.excused and figure.alerting and figure.alerting.excused:
        notes.append(
            f"Its rule sees {show(judged, figure.unit)}, without {figure.alerting.excused[1]}"
        )
    short_of_samples = [
        wording.tier_name(each)
        for each, threshold in policy.thresholds.items()
        if (tier is None or each.rank > tier.rank)
        and found.samples < threshold.minimum
        and policy.crosses(judged, each)
    ]
    if short_of_samples:
        notes.append(
            f"Past the {short_of_samples[-1]} threshold, on too few {figure.noun} to alert"
        )
    return ". ".join(notes)


def _trend(figure: Figure, value: float | None, usual: float | None) -> str:
    """Compares a value with `usual`, which is the figure over the last hour."""
    if usual is None:
        return ""
    words = f"{'last hour' if isinstance(figure, RowFigure) else 'peak'} {show(usual, figure.unit)}"
    if value is None or isinstance(figure, SuccessCount):
        return words.strip()
    now, before = (each if figure.higher_is_worse else 1 - each for each in (value, usual))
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
