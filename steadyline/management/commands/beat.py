from typing import Any

from django.core.management import BaseCommand

from steadyline.celery import create_app


class Command(BaseCommand):
    help = "Runs Celery beat, which starts each evaluation. Running two does no harm."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        # The schedule is fixed, so this scheduler, which keeps no file, is enough.
        create_app().start(["--quiet", "beat", "--scheduler=celery.beat:Scheduler"])
