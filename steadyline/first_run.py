"""The rows that depend on how Steadyline was started, and so cannot be in a migration."""

from django.contrib.auth.models import User
from django.db import transaction

from alerts.models import Rule
from bridge.models import Agent
from steadyline.config import Config

ADMIN = "admin"


@transaction.atomic
def prepare(config: Config) -> None:
    if not User.objects.exists():
        User.objects.create_superuser(ADMIN, password=config.admin_password)
        if config.demo:
            _quicken_for_demo()
    elif config.demo or "STEADYLINE_ADMIN_PASSWORD" in config.given:
        # Setting the same password again would log the admin out everywhere.
        admin = User.objects.filter(username=ADMIN).first()
        if admin and not admin.check_password(config.admin_password):
            admin.set_password(config.admin_password)
            admin.save()


def _quicken_for_demo() -> None:
    """The thresholds stay as they are. Times shrink, so that an incident fits in four minutes."""
    Rule.objects.update(window_seconds=40, hold_seconds=15, quiet_seconds=60, no_data_seconds=120)
    Rule.objects.filter(key="disconnect_rate").update(minimum=20, oncall_minimum=20)
    Rule.objects.filter(key="reconnect_success").update(minimum=10, oncall_minimum=10)
    Agent.objects.update(
        name="Restaurant",
        instructions="You take table bookings for a restaurant. Keep your answers short.",
        reset_after_seconds=25,
    )
