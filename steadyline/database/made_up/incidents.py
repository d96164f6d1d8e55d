"""Stores the incidents that made-up calls would have opened, as resolved ones with no messages."""

from datetime import UTC, datetime

from alerts.core import replay
from alerts.metrics import sampled
from alerts.models import Incident, Rule


def store(rule: Rule, since: datetime, until: datetime) -> None:
    """Replays a rule about a figure over all agents. An incident still open at the end is left out."""
    timeline = sampled.load(rule.metric, None, rule.policy(), since)
    for time, before, decision in replay.changes(
        rule.policy(), timeline, since.timestamp(), until.timestamp()
    ):
        at = datetime.fromtimestamp(time, UTC)
        if before is None:
            opened_at = at
        elif decision.state is None:
            Incident.objects.create(
                rule=rule,
                tier=before.tier,
                peak_tier=before.peak,
                summary="Resolved.",
                opened_at=opened_at,
                eased_at=at,
                resolved_at=at,
                reason=decision.reason,
                settled=True,
            )
