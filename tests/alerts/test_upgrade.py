from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from alerts.delivery import outbox
from alerts.models import Destination, Rule
from tests.alerts.timeline import evaluate, told
from tests.records import add_heartbeat, at


def test_first_releases_rules_incidents_and_messages_carry_on(transactional_db, configure):
    configure(webhooks={"ops": "", "oncall": "http://127.0.0.1:1/"})
    Destination.objects.all().delete()
    Rule.objects.exclude(key__in=["heap", "disconnect_rate"]).delete()
    old = MigrationExecutor(connection).migrate([("alerts", "0002_default_rules")]).apps
    old.get_model("alerts", "Rule").objects.filter(key="heap").update(oncall_threshold=800)
    incident = old.get_model("alerts", "Incident").objects.create(
        rule=old.get_model("alerts", "Rule").objects.get(key="heap"),
        tier="oncall",
        peak_tier="oncall",
        summary="Heap usage is 900 MB.",
        opened_at=at(0),
        reason="breached",
    )
    body = {"state": "firing", "tier": "oncall", "rule": "heap", "reason": "breached"}
    incident.deliveries.create(audience="oncall", body=body, created_at=at(0), due_at=at(0))

    call_command("migrate", verbosity=0)
    assert (Rule.objects.count(), Rule.objects.get(key="heap").oncall_threshold) == (16, 800)
    assert outbox.destinations_waiting() == {Destination.objects.get(audience="oncall").pk}
    for seconds, megabytes in [(10, 900), (20, 100), (140, 100)]:
        add_heartbeat(seconds, megabytes)
        evaluate(seconds)
    assert told("oncall") == [("firing", "oncall"), ("resolved", "oncall")]
