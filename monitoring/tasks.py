from celery import shared_task
from django.utils import timezone

from monitoring import dead_nodes


@shared_task
def sweep_dead_nodes() -> None:
    dead_nodes.sweep(timezone.now())
