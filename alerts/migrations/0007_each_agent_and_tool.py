"""Lets a rule have an incident for each agent and each tool."""

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("alerts", "0006_complete_old_messages"),
        ("bridge", "0007_call_profile_and_claim"),
    ]

    operations = [
        migrations.CreateModel(
            name="Latest",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField()),
                ("agent", models.TextField()),
                ("tool", models.TextField()),
                ("at", models.DateTimeField()),
                ("values", models.JSONField()),
                ("words", models.TextField()),
                ("unproven", models.JSONField()),
                ("since", models.DateTimeField()),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="incident",
            name="one_open_incident",
        ),
        migrations.AddField(
            model_name="incident",
            name="announced_at",
            field=models.DateTimeField(db_index=True, null=True),
        ),
        migrations.AddField(
            model_name="incident",
            name="announced_with",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="companions",
                to="alerts.incident",
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="blamed",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="incident",
            name="common",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="incident",
            name="evidence_from",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="incident",
            name="explained_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="incident",
            name="for_agent",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="incident",
            name="for_tool",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="incident",
            name="part_of",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="parts",
                to="alerts.incident",
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="raised_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="reading",
            name="for_agent",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="rule",
            name="each_agent",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Applies these settings to every agent separately as well, so that busy agents do not drown out a broken one. An agent with a rule of its own is left to that rule.",
                verbose_name="watch each agent too",
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="oncall_in_a_row",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="This many failures in a row page on-call too, however many successes came before. It applies only while on-call has a threshold.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(2),
                    django.core.validators.MaxValueValidator(100),
                ],
                verbose_name="on-call: or this many in a row",
            ),
        ),
        migrations.AddField(
            model_name="silence",
            name="tool",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="With a tool's name, only the incidents about that tool are silenced.",
                max_length=200,
            ),
        ),
        migrations.AlterField(
            model_name="incident",
            name="eased_at",
            field=models.DateTimeField(db_index=True, null=True),
        ),
        migrations.AlterField(
            model_name="rule",
            name="agent",
            field=models.ForeignKey(
                blank=True,
                help_text="This rule takes the place of the rule for all agents' separate watch on this agent, even while it is switched off. Its calls still count among those of all agents.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                to="bridge.agent",
            ),
        ),
        migrations.AlterField(
            model_name="rule",
            name="margin_percent",
            field=models.PositiveIntegerField(
                default=20,
                help_text="Percent. At 20, a threshold of 10% clears at 8%, and one of 95% clears at 96%.",
                validators=[
                    django.core.validators.MinValueValidator(0),
                    django.core.validators.MaxValueValidator(90),
                ],
                verbose_name="margin",
            ),
        ),
        migrations.AlterField(
            model_name="rule",
            name="quiet_seconds",
            field=models.PositiveIntegerField(
                default=900,
                help_text="Seconds. With little traffic, 3 good samples and this long without a bad one also count as clear.",
                validators=[
                    django.core.validators.MinValueValidator(5),
                    django.core.validators.MaxValueValidator(86400),
                ],
                verbose_name="quiet time",
            ),
        ),
        migrations.AlterField(
            model_name="silence",
            name="agent",
            field=models.ForeignKey(
                blank=True,
                help_text="With an agent, only the incidents about that agent are silenced.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                to="bridge.agent",
            ),
        ),
        migrations.AddConstraint(
            model_name="incident",
            constraint=models.UniqueConstraint(
                condition=models.Q(("resolved_at", None)),
                fields=("rule", "for_agent", "for_tool"),
                name="one_open_incident_for_a_watch",
            ),
        ),
        migrations.AddConstraint(
            model_name="latest",
            constraint=models.UniqueConstraint(
                fields=("key", "agent", "tool"), name="one_for_a_subject"
            ),
        ),
    ]
