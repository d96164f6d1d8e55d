from typing import Any

from django.db import migrations


def create_agent(apps: Any, schema_editor: Any) -> None:
    apps.get_model("bridge", "Agent").objects.create(
        name="Default",
        instructions=(
            "You are a friendly assistant who answers the phone. Speak English. Keep each answer "
            "to a sentence or two, and read names, dates and numbers back to confirm them."
        ),
        greeting="Hello, thanks for calling. How can I help?",
        answers_any_number=True,
    )


class Migration(migrations.Migration):
    dependencies = [("bridge", "0001_initial")]
    operations = [migrations.RunPython(create_agent)]
