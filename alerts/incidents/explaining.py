"""Keeps `Incident.common` up to date, without letting that hold up a page."""

import logging
import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any

from django.db import connection, transaction

from alerts.common_cause import explanation
from alerts.metrics.registry import SampledMetric
from alerts.metrics.sampled import LONGEST_STRETCH
from alerts.models import Incident

logger = logging.getLogger(__name__)

AGAIN_AFTER = timedelta(minutes=1)
LONGEST_SECONDS = 1.0  # An explanation is given up after this long.
BUDGET_SECONDS = 0.1  # An evaluation starts no more of them after this long.


def explain_due(incidents: Iterable[Incident], now: datetime) -> None:
    """Explains the incidents that have just opened or risen, the gravest first, and one other."""
    due = [each for each in incidents if _is_due(each, now)]
    new = sorted((each for each in due if not each.explained_at), key=lambda each: -each.rank)
    old = sorted((each for each in due if each.explained_at), key=lambda e: e.explained_at or now)
    deadline = time.monotonic() + BUDGET_SECONDS
    for incident in [*new, *old[:1]]:
        words = _try_to_explain(incident, now)
        incident.common, incident.explained_at = incident.common if words is None else words, now
        incident.save(update_fields=["common", "explained_at"])
        if time.monotonic() > deadline:
            return


def _is_due(incident: Incident, now: datetime) -> bool:
    if incident.part_of_id or incident.resolved_at or not incident.is_known:
        return False
    if not isinstance(incident.rule.metric, SampledMetric):
        return False
    last = incident.explained_at
    return last is None or (last <= now - AGAIN_AFTER and not incident.is_recovering)


def _try_to_explain(incident: Incident, now: datetime) -> str | None:
    """Returns the explanation, or None if it failed or took too long."""
    metric, deadline = incident.rule.metric, time.monotonic() + LONGEST_SECONDS
    assert isinstance(metric, SampledMetric)
    since = max(incident.evidence_from or incident.opened_at, now - LONGEST_STRETCH)

    def in_time(execute: Callable[..., Any], *arguments: Any) -> Any:
        if time.monotonic() > deadline:
            raise TimeoutError(f"It took over {LONGEST_SECONDS:g} s.")
        return execute(*arguments)

    try:
        with transaction.atomic():
            with connection.cursor() as cursor:
                cursor.execute("SET LOCAL statement_timeout = %s", [round(LONGEST_SECONDS * 1000)])
            with connection.execute_wrapper(in_time):
                words = explanation.explain(
                    metric.figure, incident.agent_name, incident.tool_name, since, now
                )
            transaction.set_rollback(True)  # This takes the timeout back.
    except Exception:
        logger.exception("Could not find what the calls of incident %s share", incident.pk)
        return None
    return words
