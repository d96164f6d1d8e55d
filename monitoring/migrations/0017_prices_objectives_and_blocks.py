import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.comparison
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("bridge", "0007_call_profile_and_claim"),
        ("monitoring", "0016_test_calls"),
    ]

    operations = [
        migrations.CreateModel(
            name="Block",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "scope",
                        "length",
                        "start",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("scope", models.TextField()),
                ("length", models.DurationField()),
                ("start", models.DateTimeField()),
                (
                    "names",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                (
                    "sums",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["length", "start"], name="block_start")],
            },
        ),
        migrations.CreateModel(
            name="Price",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "model",
                    models.CharField(
                        help_text="As a call's page names it. On Azure that is the deployment's name. A price also covers the model's dated snapshots.",
                        max_length=200,
                    ),
                ),
                (
                    "since",
                    models.DateField(
                        blank=True,
                        help_text="It prices the calls that ended on this day or later, until a newer price holds. Leave it blank to price all the stored calls too.",
                        null=True,
                        verbose_name="holds from",
                    ),
                ),
                (
                    "text_input",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="text input",
                    ),
                ),
                (
                    "cached_text",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="cached text input",
                    ),
                ),
                (
                    "text_output",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="text output",
                    ),
                ),
                (
                    "audio_input",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="audio input",
                    ),
                ),
                (
                    "cached_audio",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="cached audio input",
                    ),
                ),
                (
                    "audio_output",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="audio output",
                    ),
                ),
                (
                    "transcription_tokens",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="a million transcription tokens",
                    ),
                ),
                (
                    "transcription_time",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="a minute of transcription",
                    ),
                ),
            ],
            options={
                "ordering": ["model", models.OrderBy(models.F("since"), nulls_first=True)],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("model", "since"),
                        name="one_price_a_day",
                        violation_error_message="This model already has a price from that day.",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("since", None)),
                        fields=("model",),
                        name="one_undated_price",
                        violation_error_message="This model already has a price with no date. Change that one, or give this one the day from which it holds.",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Objective",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "served_percent",
                    models.FloatField(
                        help_text="The rest is the error budget. At 99, one call in 100 may go unserved.",
                        validators=[
                            django.core.validators.MinValueValidator(
                                1, "Enter a percentage, such as 99.5."
                            ),
                            django.core.validators.MaxValueValidator(
                                99.999, "Enter less than 100, or there is no error budget."
                            ),
                        ],
                        verbose_name="calls served, in %",
                    ),
                ),
                (
                    "agent",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        help_text="Leave it blank for the total, and for every agent without its own objective.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="bridge.agent",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        django.db.models.functions.comparison.Coalesce(
                            "agent", 0, output_field=models.BigIntegerField()
                        ),
                        name="one_objective",
                        violation_error_message="That already has an objective. Change it instead.",
                    )
                ],
            },
        ),
    ]
