from typing import Any

from django.conf import settings
from django.core.management.commands import migrate
from django.db import connection

from steadyline import first_run


class Command(migrate.Command):
    help = "Brings the database up to date, and creates the first user."

    def handle(self, *args: Any, **options: Any) -> None:
        with connection.cursor() as cursor:
            # Held until this process ends, so that machines that start together take turns.
            cursor.execute("SELECT pg_advisory_lock(hashtext('steadyline migrate'))")
        super().handle(*args, **options)
        if not any(options[name] for name in ("app_label", "plan", "check_unapplied", "prune")):
            first_run.prepare(settings.CONFIG)
