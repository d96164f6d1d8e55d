"""Postgres holds all the state, so a task that is lost or run twice does no harm."""

from celery import shared_task
from django.conf import settings
from django.utils import timezone

from alerts import background, incidents, previews


@shared_task
def evaluate() -> None:
    try:
        if incidents.evaluate_all(timezone.now()) and settings.CONFIG.dead_man_url:
            background.ping(settings.CONFIG.dead_man_url)
    finally:
        background.deliver()


@shared_task
def answer_previews() -> None:
    previews.answer_next(timezone.now())
