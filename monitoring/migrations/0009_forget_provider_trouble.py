"""Removes Node.provider_trouble, which repeated the node's conditions.

The column stays, with a default, because the nodes that a deploy is replacing still write it.
"""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("monitoring", "0008_caller_and_transfer_indexes")]

    operations = [
        migrations.AlterField("node", "provider_trouble", models.TextField(db_default="")),
        migrations.SeparateDatabaseAndState(
            state_operations=[migrations.RemoveField("node", "provider_trouble")]
        ),
    ]
