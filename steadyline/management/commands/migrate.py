import time
from typing import Any

from django.conf import settings
from django.core.management.commands import migrate
from django.db import connection

from steadyline.database import first_run

LOCK_POLL_SECONDS = 0.2


class Command(migrate.Command):
    help = "Brings the database up to date, and creates the first user."

    def handle(self, *args: Any, **options: Any) -> None:
        while not _take_lock():
            time.sleep(LOCK_POLL_SECONDS)
        super().handle(*args, **options)
        if not any(options[name] for name in ("app_label", "plan", "check_unapplied", "prune")):
            first_run.prepare(settings.CONFIG)


def _take_lock() -> bool:
    """The lock is held until this process ends, so that machines that start together take turns.

    It is polled, because a statement that waited for it would deadlock with the holder as soon as
    that built an index concurrently: such a build waits for every statement that is running."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_lock(hashtext('steadyline migrate'))")
        return bool(cursor.fetchone()[0])
