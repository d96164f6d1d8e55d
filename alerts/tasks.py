"""The periodic tasks of alerts, which the Celery worker runs.

Postgres holds all the state, so a task that is lost or run twice does no harm. The names are
explicit because beat and the worker may be of different releases during a deploy.
"""

from datetime import timedelta

from celery import shared_task
from django.conf import settings
from django.utils import timezone

from alerts.delivery import background
from alerts.incidents import previews
from alerts.incidents.evaluate import evaluate_all
from alerts.metrics import readings
from alerts.models import Delivery, Incident, Silence
from monitoring.privacy import retention


@shared_task(name="alerts.tasks.evaluate")
def evaluate() -> None:
    """Evaluates every rule, pings the dead man's switch if all went well, and starts sending."""
    try:
        if evaluate_all(timezone.now()) and settings.CONFIG.dead_man_url:
            background.ping(settings.CONFIG.dead_man_url)
    finally:
        background.deliver()


@shared_task(name="alerts.tasks.answer_previews")
def answer_previews() -> None:
    previews.answer_next(timezone.now())


@shared_task(name="alerts.tasks.delete_old_incidents")
def delete_old_incidents() -> None:
    """Deletes the incidents, silences, test messages and readings that are no longer kept."""
    retention.delete_in_batches(readings.expired(timezone.now()))
    before = timezone.now() - timedelta(days=settings.CONFIG.record_days)
    retention.delete_in_batches(Incident.objects.filter(settled=True, resolved_at__lt=before))
    retention.delete_in_batches(Silence.objects.filter(ends_at__lt=before))
    retention.delete_in_batches(Delivery.objects.filter(incident=None, created_at__lt=before))
