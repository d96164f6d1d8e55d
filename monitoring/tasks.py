from celery import shared_task
from django.utils import timezone

from monitoring import presumed


@shared_task
def sweep_dead_nodes() -> None:
    presumed.sweep_dead_nodes(timezone.now())
