from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitoring", "0018_started_index"),
    ]

    operations = [
        migrations.AddField(model_name="node", name="load", field=models.FloatField(null=True)),
    ]
