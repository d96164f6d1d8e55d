import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitoring", "0013_carrier_check"),
    ]

    operations = [
        migrations.CreateModel(
            name="RingBackMark",
            fields=[
                (
                    "call",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="ring_back_mark",
                        serialize=False,
                        to="monitoring.call",
                    ),
                ),
                ("batch", models.UUIDField(db_index=True)),
                ("at", models.DateTimeField(db_index=True)),
                ("by", models.TextField()),
                ("before", models.DateTimeField(null=True)),
            ],
            options={
                "permissions": [
                    ("mark_ring_back", "Can mark callers on the ring-back list as done")
                ],
                "default_permissions": (),
            },
        ),
    ]
