"""Creates the first user and the demo's data, which depend on the configuration.

The default rules are created by `alerts.apps`, and the default agent by a migration.
"""

from django.contrib.auth.models import User
from django.db import transaction

from alerts.models import Rule
from bridge.models import Agent, Tool
from steadyline.config import Config
from steadyline.database import groups

ADMIN = "admin"
DEMO_TOOL = "book_table"


@transaction.atomic
def prepare(config: Config) -> None:
    """Creates the groups, the first user and the demo's data. `migrate` calls this every time."""
    groups.prepare()
    if not User.objects.exists():
        User.objects.create_superuser(ADMIN, password=config.admin_password)
        if config.demo:
            _set_up_demo()
    elif config.demo or "STEADYLINE_ADMIN_PASSWORD" in config.given:
        # Setting the same password again would log the admin out everywhere.
        admin = User.objects.filter(username=ADMIN).first()
        if admin and not admin.check_password(config.admin_password):
            admin.set_password(config.admin_password)
            admin.save()
    if config.demo:
        _point_demo_tool_at(config.simulator_url)


def _set_up_demo() -> None:
    """Creates the demo's agent and tool, and shortens its rules.

    The thresholds keep their defaults. The times shrink, so that a whole incident fits in four
    minutes.
    """
    Rule.objects.update(window_seconds=40, hold_seconds=15, quiet_seconds=60, no_data_seconds=120)
    Rule.objects.filter(key="disconnect_rate").update(minimum=20, oncall_minimum=20)
    Rule.objects.filter(key="reconnect_success").update(minimum=10, oncall_minimum=10)
    Agent.objects.update(
        name="Restaurant",
        instructions="You take table bookings for a restaurant. "
        "Ask for the name, the time and the number of people, then book the table.",
        reset_after_seconds=25,
    )
    properties = {
        "name": {"type": "string"},
        "time": {"type": "string", "description": "Such as 19:30"},
        "people": {"type": "integer", "minimum": 1},
    }
    tool = Tool.objects.create(
        name=DEMO_TOOL,
        description="Books a table, once the caller has confirmed the details.",
        parameters={"type": "object", "properties": properties, "required": list(properties)},
    )
    Agent.objects.update(required_tool=tool)
    tool.agents.set(Agent.objects.all())


def _point_demo_tool_at(simulator_url: str) -> None:
    """Updates the tool's URL to the simulator's new port, unless a user has edited the URL."""
    path = f"/tools/{DEMO_TOOL}"
    ours = Tool.objects.filter(name=DEMO_TOOL, url__regex=rf"^(http://127\.0\.0\.1:\d+{path})?$")
    ours.update(url=simulator_url + path)
