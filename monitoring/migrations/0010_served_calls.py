from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitoring", "0009_forget_provider_trouble"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="cached_audio_tokens",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="call",
            name="gave_up",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="call",
            name="model",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="call",
            name="provider",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="call",
            name="release",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="call",
            name="tool_failed",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="call",
            name="transcription_model",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="call",
            name="transfer_unanswered",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="call",
            name="waited_for",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="call",
            name="waited_seconds",
            field=models.FloatField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="toolrun",
            name="service_failed",
            field=models.BooleanField(null=True),
        ),
        migrations.AlterField(
            model_name="moment",
            name="kind",
            field=models.TextField(
                choices=[
                    ("stream", "stream"),
                    ("handover", "handover"),
                    ("session", "session"),
                    ("ignored", "ignored"),
                    ("hold", "hold"),
                    ("prompt", "prompt"),
                    ("reply", "reply"),
                    ("transfer", "transfer"),
                    ("transcribed", "transcribed"),
                    ("untranscribed", "untranscribed"),
                    ("filtered", "filtered"),
                    ("long_turn", "long turn"),
                    ("silence", "silence"),
                ]
            ),
        ),
    ]
