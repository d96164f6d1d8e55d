"""Has `lost_in_a_row` watch each agent, and marks the open incidents that ops has heard of."""

from typing import Any

from django.db import migrations
from django.db.models import F


def upgrade(apps: Any, schema_editor: Any) -> None:
    rules = apps.get_model("alerts", "Rule").objects
    rules.filter(key="lost_in_a_row", agent=None).update(each_agent=True)
    firing = apps.get_model("alerts", "Incident").objects.filter(resolved_at=None)
    of_agents = firing.filter(rule__agent__isnull=False).exclude(tier="record")
    of_agents.update(announced_at=F("opened_at"))


class Migration(migrations.Migration):
    dependencies = [("alerts", "0007_each_agent_and_tool")]
    operations = [migrations.RunPython(upgrade, migrations.RunPython.noop)]
