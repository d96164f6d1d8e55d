"""The five headline figures, ready to be shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from alerts import readings, wording
from alerts.evaluator import Tier
from alerts.models import TIERS, Incident, Rule
from monitoring import figures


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
    tiles = [_for_rule(rule, tiers.get(rule.pk), now) for rule in Rule.objects.all()]
    done, failed = figures.session_resets(now - timedelta(seconds=figures.DEFAULT_WINDOW_SECONDS))
    evidence = f"done in {wording.duration(figures.DEFAULT_WINDOW_SECONDS)}; {failed} failed"
    return [*tiles, Tile("session_resets", "Session resets", str(done), evidence)]


def _for_rule(rule: Rule, tier: Tier | None, now: datetime) -> Tile:
    """Over the rule's own window, so that the tile and its alert tell the same story."""
    metric, policy, tally = rule.metric, rule.policy(), readings.plain(rule, now)
    note = ""
    for crossed, line in policy.lines.items():
        unraised = tier is None or crossed.rank > tier.rank
        too_few = tally.mean is not None and tally.count < line.minimum
        if unraised and too_few and policy.crosses(tally.mean or 0.0, crossed):
            note = f"Past the {dict(TIERS)[crossed]} line, on too few {metric.noun} to alert"
    return Tile(
        key=rule.key,
        title=metric.title,
        value="" if tally.mean is None else metric.show(tally.mean),
        evidence=wording.evidence(metric, tally),
        lines=wording.lines(rule),
        tier=tier or "",
        note=note,
    )
