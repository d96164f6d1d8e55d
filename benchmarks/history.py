"""Fills a database with made-up calls: a daily rhythm, 4% disrupted, and a few incidents."""

from datetime import timedelta
from pathlib import Path

from django.db import connection

AGENTS = ["Restaurant", "Clinic", "予約センター"]
_STATEMENTS = Path(__file__).with_suffix(".sql").read_text()


def fill(calls, days, now):
    from alerts.core import replay
    from alerts.metrics import sampled
    from alerts.models import Incident, Rule
    from bridge.models import Agent
    from monitoring.figures import rollups
    from monitoring.models import Routine

    start = now - timedelta(days=days)
    for name in AGENTS:
        Agent.objects.get_or_create({"instructions": "Take bookings."}, name=name)
    with connection.cursor() as cursor:
        for statement in _STATEMENTS.split(";\n"):
            cursor.execute(
                statement, {"calls": calls, "days": days, "start": start, "agents": AGENTS}
            )
        cursor.execute("VACUUM ANALYZE")
    Routine.objects.filter(name="periods").delete()
    while rollups.reach() < now - 2 * rollups.SETTLED_AFTER:
        rollups.roll_up(now, timedelta(days=400))
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE monitoring_period")

    rule, week = Rule.objects.get(key="disconnect_rate", agent=None), now - timedelta(days=7)
    evidence = sampled.load(rule.metric, None, rule.policy(), week)
    for at, before, decision in replay.changes(
        rule.policy(), evidence, week.timestamp(), now.timestamp()
    ):
        at = week + timedelta(seconds=at - week.timestamp())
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
