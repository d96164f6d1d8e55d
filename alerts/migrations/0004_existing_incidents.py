"""Carries incidents and messages over, so that nobody is told twice or misses an all-clear."""

from typing import Any

from django.db import migrations
from django.db.models import F


def carry_over(apps: Any, schema_editor: Any) -> None:
    incidents = apps.get_model("alerts", "Incident").objects
    incidents.exclude(resolved_at=None).update(settled=True)
    incidents.filter(resolved_at=None, tier="oncall").update(page=F("id"))
    for audience in ("ops", "oncall"):
        name = f"STEADYLINE_{audience.upper()}_WEBHOOK"
        destination = apps.get_model("alerts", "Destination").objects.create(
            name=name, kind="webhook", audience=audience, from_environment=True
        )
        deliveries = apps.get_model("alerts", "Delivery").objects.filter(audience=audience)
        deliveries.update(destination=destination, destination_name=name)


class Migration(migrations.Migration):
    dependencies = [("alerts", "0003_scopes_destinations_and_pages")]
    operations = [migrations.RunPython(carry_over, migrations.RunPython.noop)]
