"""Postgres holds all the state, so a task that is lost or run twice does no harm."""

from celery import shared_task
from django.utils import timezone

from alerts import incidents, outbox


@shared_task
def evaluate() -> None:
    try:
        incidents.evaluate_all(timezone.now())
    finally:
        for audience in outbox.audiences_due(timezone.now()):
            deliver.delay(audience)


@shared_task
def deliver(audience: str) -> None:
    if (retry_seconds := outbox.send_due(audience)) is not None:
        deliver.apply_async((audience,), countdown=retry_seconds)
