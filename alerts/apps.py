"""Registers the alerts app, and creates its default rows after each `migrate`."""

from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class AlertsConfig(AppConfig):
    name = "alerts"

    def ready(self) -> None:
        post_migrate.connect(_add_missing_rows, sender=self)


def _add_missing_rows(**arguments: Any) -> None:
    """Creates each metric's rule, and the two destinations that the environment can name."""
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    from alerts.metrics.registry import METRICS
    from alerts.models import TIERS, Destination, Rule
    from alerts.models.destinations import environment_name

    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        return  # some migrations are unapplied, so the tables may not match the models
    for key, metric in METRICS.items():
        Rule.objects.get_or_create(key=key, agent=None, defaults=dict(metric.defaults))
    for audience, _ in TIERS[1:]:
        defaults = {"name": environment_name(audience), "kind": "webhook"}
        Destination.objects.get_or_create(defaults, audience=audience, from_environment=True)
