from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitoring", "0012_callers_who_gave_up"),
    ]

    operations = [
        migrations.CreateModel(
            name="CarrierCheck",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("checked_at", models.DateTimeField()),
                ("failing_since", models.DateTimeField(null=True)),
                ("error", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
