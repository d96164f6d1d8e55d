"""`steadyline migrate`: Django's command, under a lock, followed by the first-run set-up."""

import time
from typing import Any

from django.conf import settings
from django.core.management.commands import migrate

from common import db
from steadyline.database import admin_and_demo

LOCK_POLL_SECONDS = 0.2


class Command(migrate.Command):
    help = "Brings the database up to date, and creates the first user."

    def handle(self, *args: Any, **options: Any) -> None:
        # The lock makes machines that start together take turns. It is polled, because building an
        # index concurrently waits for every running statement, and so would deadlock with a
        # statement that was waiting for the lock.
        while not db.try_session_lock("migrate"):
            time.sleep(LOCK_POLL_SECONDS)
        super().handle(*args, **options)
        if not any(options[name] for name in ("app_label", "plan", "check_unapplied", "prune")):
            admin_and_demo.prepare(settings.CONFIG)
