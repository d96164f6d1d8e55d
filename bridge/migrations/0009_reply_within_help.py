import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("bridge", "0008_test_calls_and_health_urls"),
    ]

    operations = [
        migrations.AlterField(
            model_name="agent",
            name="reply_within_seconds",
            field=models.FloatField(
                default=8,
                help_text="Seconds for a reply to start or go on, before the session is replaced. After a quarter of this, and at least 2 s, a second session is asked too, and the first to reply is heard. Raise it for a model that thinks for long.",
                validators=[
                    django.core.validators.MinValueValidator(3),
                    django.core.validators.MaxValueValidator(60),
                ],
                verbose_name="reply within",
            ),
        ),
    ]
