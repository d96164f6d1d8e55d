"""The five headline figures, ready to be shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from alerts import readings, wording
from alerts.core.evaluator import Tier
from alerts.metrics import Sampled
from alerts.models import TIERS, Incident, Rule
from alerts.units import duration, show
from monitoring import figures

HEADLINE = ("disconnect_rate", "reconnect_success", "mean_recovery", "heap")


@dataclass(frozen=True)
class Tile:
    key: str
    title: str
    value: str  # empty when there is no data
    evidence: str
    lines: Sequence[str] = ()
    tier: str = ""
    note: str = ""


def headline(incidents: list[Incident], now: datetime) -> list[Tile]:
    tiers = {incident.rule_id: Tier(incident.tier) for incident in incidents}
    rules = Rule.objects.filter(key__in=HEADLINE, agent=None)
    tiles = [_for_rule(rule, tiers.get(rule.pk), now) for rule in rules]
    done, failed = figures.session_resets(now - timedelta(seconds=figures.DEFAULT_WINDOW_SECONDS))
    evidence = f"done in {duration(figures.DEFAULT_WINDOW_SECONDS)}; {failed} failed"
    return [*tiles, Tile("session_resets", "Session resets", str(done), evidence)]


def _for_rule(rule: Rule, tier: Tier | None, now: datetime) -> Tile:
    """Over the rule's own window, so that the tile and its alert tell the same story."""
    metric, evidence = rule.metric, readings.gather(rule, now)
    figure, note = evidence.plain(Tier.RECORD), ""
    if isinstance(metric, Sampled) and figure.value is not None:
        for crossed, line in evidence.policy.lines.items():
            unraised = tier is None or crossed.rank > tier.rank
            too_few = figure.samples < line.minimum
            if unraised and too_few and evidence.policy.crosses(figure.value, crossed):
                note = f"Past the {dict(TIERS)[crossed]} line, on too few {metric.noun} to alert"
    return Tile(
        key=rule.key,
        title=metric.title,
        value="" if figure.value is None else show(figure.value, metric.unit),
        evidence=figure.words.partition(" (")[0],
        lines=wording.lines(rule),
        tier=tier or "",
        note=note,
    )
