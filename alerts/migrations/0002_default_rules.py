from typing import Any

from django.db import migrations

FIELDS = (
    "key",
    "record_threshold",
    "ops_threshold",
    "oncall_threshold",
    "minimum",
    "oncall_minimum",
)
RULES = [
    ("disconnect_rate", 5, 10, 20, 100, 40),
    ("reconnect_success", 95, None, 80, 30, 30),
    ("mean_recovery", 3, 5, None, 10, 10),
    ("heap", None, 500, 1000, 1, 1),
]


def create_rules(apps: Any, schema_editor: Any) -> None:
    for values in RULES:
        apps.get_model("alerts", "Rule").objects.create(**dict(zip(FIELDS, values, strict=True)))


class Migration(migrations.Migration):
    dependencies = [("alerts", "0001_initial")]
    operations = [migrations.RunPython(create_rules)]
