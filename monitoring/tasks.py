from datetime import timedelta

from celery import shared_task
from django.conf import settings
from django.utils import timezone

from monitoring.figures import rollups
from monitoring.models import Routine
from monitoring.privacy import retention
from monitoring.repair import dead_nodes, missed_calls

ROLL_CALL = "roll_call"


@shared_task
def sweep_dead_nodes() -> None:
    dead_nodes.sweep_dead_nodes(timezone.now())


@shared_task
def find_missed_calls() -> None:
    if settings.CONFIG.account.sid:
        missed_calls.find(settings.CONFIG.account, timezone.now())


@shared_task
def roll_up() -> None:
    rollups.roll_up(timezone.now(), timedelta(days=settings.CONFIG.record_days))


@shared_task
def delete_old_records() -> None:
    retention.delete_old(
        timezone.now(), settings.CONFIG.transcript_days, settings.CONFIG.record_days
    )


@shared_task
def answer_roll_call() -> None:
    """For `doctor`."""
    Routine.ran(ROLL_CALL, timezone.now())
