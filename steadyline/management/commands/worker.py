import sys
import warnings
from typing import Any

from celery.exceptions import SecurityWarning
from django.core.management import BaseCommand

from steadyline.celery import create_app


class Command(BaseCommand):
    help = "Runs a Celery worker: it evaluates the rules and sends the messages."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        # That warning is about pickled tasks under root. Ours are JSON.
        warnings.filterwarnings("ignore", category=SecurityWarning)
        # So that a preview, which only computes, slows no evaluation that waits for Postgres.
        sys.setswitchinterval(0.0005)
        # Tasks spend their time waiting on sockets, so threads do, and leave no child processes.
        pool = ["--pool=threads", "--concurrency=8"]
        alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        create_app().start(["--quiet", "worker", *pool, *alone])
