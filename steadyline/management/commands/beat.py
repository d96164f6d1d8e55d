"""`steadyline beat`: queues the periodic tasks that `steadyline.celery` lists."""

from typing import Any

from django.core.management import BaseCommand

from steadyline.celery import create_app


class Command(BaseCommand):
    help = "Runs Celery beat, which starts each evaluation. Running two does no harm."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        # The schedule is fixed, so Celery's in-memory scheduler is enough, and it needs no file.
        create_app().start(["--quiet", "beat", "--scheduler=celery.beat:Scheduler"])
