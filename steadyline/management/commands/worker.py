"""`steadyline worker`: runs a Celery worker."""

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
        # Celery warns about running pickled tasks as root, but our tasks are JSON.
        warnings.filterwarnings("ignore", category=SecurityWarning)
        # Switch threads often, so that a CPU-bound preview of a rule does not delay an evaluation
        # each time the evaluation returns from Postgres.
        sys.setswitchinterval(0.0005)
        # Tasks mostly wait on sockets, so threads are enough, and they leave no child processes
        # behind.
        pool = ["--pool=threads", "--concurrency=8"]
        alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        create_app().start(["--quiet", "worker", *pool, *alone])
