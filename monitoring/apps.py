"""Registers the monitoring app, and assesses the stored calls after each `migrate`."""

from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate

from common import db


class MonitoringConfig(AppConfig):
    name = "monitoring"

    def ready(self) -> None:
        post_migrate.connect(_assess_stored_calls, sender=self)


def _assess_stored_calls(**arguments: Any) -> None:
    """Covers the calls from before an upgrade, including those from the time of a rollback."""
    from monitoring.ingest import assessment

    if db.is_migrated():
        assessment.assess_since(None)
