from celery import shared_task
from django.conf import settings
from django.utils import timezone

from monitoring import missed, presumed


@shared_task
def sweep_dead_nodes() -> None:
    presumed.sweep_dead_nodes(timezone.now())


@shared_task
def find_missed_calls() -> None:
    if settings.CONFIG.account.sid:
        missed.find(settings.CONFIG.account, timezone.now())
