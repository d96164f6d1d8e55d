"""Builds its indexes concurrently, so that nodes go on writing records meanwhile."""

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("monitoring", "0010_served_calls"),
    ]

    operations = [
        # A run that was interrupted leaves its indexes behind, perhaps half built.
        migrations.RunSQL(
            [
                "DROP INDEX CONCURRENTLY IF EXISTS call_unserved",
                "DROP INDEX CONCURRENTLY IF EXISTS toolrun_as_of",
            ],
            migrations.RunSQL.noop,
        ),
        AddIndexConcurrently(
            model_name="call",
            index=models.Index(
                condition=models.Q(
                    ("outcome", "lost"),
                    ("outcome", "abandoned"),
                    ("gave_up", True),
                    ("transfer_unanswered", True),
                    ("tool_failed", True),
                    _connector="OR",
                ),
                fields=["started_at"],
                name="call_unserved",
            ),
        ),
        AddIndexConcurrently(
            model_name="toolrun",
            index=models.Index(fields=["as_of"], name="toolrun_as_of"),
        ),
        migrations.RunSQL("ANALYZE monitoring_call, monitoring_toolrun", migrations.RunSQL.noop),
    ]
