"""Builds its indexes concurrently, so that nodes go on writing records meanwhile."""

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models

INDEXES = [
    AddIndexConcurrently(
        model_name="call",
        index=models.Index(
            condition=models.Q(
                ("outcome", "lost"),
                ("outcome", "abandoned"),
                ("gave_up", True),
                ("transfer_unanswered", True),
                ("tool_failed", True),
                ("outcome", "caller_gone"),
                _connector="OR",
            ),
            fields=["started_at", "id"],
            name="call_ring_back",
        ),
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
                ("outcome", "caller_gone"),
                _connector="OR",
            ),
            fields=["caller"],
            name="call_ring_back_who",
        ),
    ),
    AddIndexConcurrently(
        model_name="call",
        index=models.Index(
            condition=models.Q(("id__startswith", "TEST")), fields=["started_at"], name="call_test"
        ),
    ),
    AddIndexConcurrently(
        model_name="call",
        index=models.Index(fields=["model", "started_at"], name="call_model"),
    ),
    AddIndexConcurrently(
        model_name="call",
        index=models.Index(fields=["provider", "started_at"], name="call_provider"),
    ),
    AddIndexConcurrently(
        model_name="call",
        index=models.Index(fields=["release", "started_at"], name="call_release"),
    ),
    AddIndexConcurrently(
        model_name="moment",
        index=models.Index(
            condition=models.Q(("kind", "reply"), ("seconds__gt", 3)),
            fields=["call"],
            name="moment_slow",
        ),
    ),
    AddIndexConcurrently(
        model_name="moment",
        index=models.Index(
            condition=models.Q(("kind", "untranscribed")),
            fields=["call"],
            name="moment_untranscribed",
        ),
    ),
    AddIndexConcurrently(
        model_name="toolrun",
        index=models.Index(
            condition=models.Q(("service_failed", True)),
            fields=["name", "as_of"],
            name="toolrun_failed",
        ),
    ),
]


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("monitoring", "0014_ring_back"),
    ]

    operations = [
        # A run that was interrupted leaves its indexes behind, perhaps half built.
        migrations.RunSQL(
            [f"DROP INDEX CONCURRENTLY IF EXISTS {each.index.name}" for each in INDEXES],
            migrations.RunSQL.noop,
        ),
        *INDEXES,
    ]
