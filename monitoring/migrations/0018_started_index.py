"""Builds its index concurrently, so that the worker goes on rolling records up meanwhile."""

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("monitoring", "0017_prices_objectives_and_blocks"),
    ]

    operations = [
        # A run that was interrupted leaves its index behind, perhaps half built.
        migrations.RunSQL(
            "DROP INDEX CONCURRENTLY IF EXISTS period_started", migrations.RunSQL.noop
        ),
        AddIndexConcurrently(
            model_name="period",
            index=models.Index(
                condition=models.Q(("name", "started")),
                fields=["scope", "start"],
                include=("value",),
                name="period_started",
            ),
        ),
    ]
