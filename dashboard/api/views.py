"""Serves `/api/` and `/metrics`, to a login or to the API token."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, fields
from datetime import datetime, timedelta
from functools import wraps
from typing import Any

from django.db import OperationalError
from django.db.models import F, Q
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from alerts.models import Incident
from bridge.call.events import Usage
from dashboard import credentials
from dashboard.api import prometheus, rule_status
from monitoring.figures import current
from monitoring.models import Call

LONGEST_WINDOW_SECONDS = 31 * 24 * 60 * 60
MOST_INCIDENTS = 200
RECENT = timedelta(minutes=15)
NO_POSTGRES = "Postgres cannot be reached. Calls do not depend on it."
NOT_LOGGED_IN = "Log in, or send STEADYLINE_API_TOKEN as a bearer token."

View = Callable[..., HttpResponse]


def _error(status: int, message: str, **headers: str) -> HttpResponse:
    return JsonResponse({"error": message}, status=status, headers=headers)


def _for_programs(view: View) -> View:
    """Makes a view require a login or the token, and answer 503 while Postgres is down."""

    @wraps(view)
    def guarded(request: HttpRequest, **parts: str) -> HttpResponse:
        try:
            if credentials.has_api_token(request) or request.user.is_authenticated:
                return view(request, **parts)
        except OperationalError:
            return _error(503, NO_POSTGRES)
        return _error(401, NOT_LOGGED_IN, **{"WWW-Authenticate": "Bearer"})

    return never_cache(require_safe(guarded))


@_for_programs
def health(request: HttpRequest) -> HttpResponse:
    try:
        window_seconds = float(request.GET.get("window", current.DEFAULT_WINDOW_SECONDS))
    except ValueError:
        window_seconds = math.nan
    if not 1 <= window_seconds <= LONGEST_WINDOW_SECONDS:
        return _error(
            400, f"window must be a number of seconds from 1 to {LONGEST_WINDOW_SECONDS}."
        )
    return JsonResponse(vars(current.health(window_seconds, timezone.now())))


@_for_programs
def call(request: HttpRequest, sid: str) -> HttpResponse:
    found = Call.objects.filter(id=sid).first()
    if found is None:
        return _error(404, "No call has this CallSid.")
    outages = found.outages.values(
        "leg", "cause", "result", "recovery_seconds", "started_at", "detected_at", "ended_at"
    )
    body: dict[str, Any] = {
        "sid": found.id,
        "agent": found.agent_name,
        "caller": found.masked_caller,
        "started_at": found.started_at,
        "ended_at": found.ended_at,
        "activity": found.activity,
        "outcome": found.outcome,
        "cause": found.cause or None,
        "transfer": found.transfer_result,
        "session_resets": found.resets.filter(done=True).count(),
        "outages": list(outages),
        "bad_messages": found.bad_messages,
        "required_tool": found.required_tool or None,
        "missed_tool": found.missed_tool,
        "tools": [
            {"name": run.name, "result": run.result, "detail": run.detail, "seconds": run.seconds}
            for run in found.tool_runs.all()
        ],
        "usage": {field.name: getattr(found, field.name) for field in fields(Usage)},
    }
    if request.user.has_perm("monitoring.view_transcript"):
        body["caller"] = found.caller
        body["transcript"] = list(found.turns.values("speaker", "text", "cut", "started_at"))
    return JsonResponse(body)


@_for_programs
def incidents(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"incidents": _incidents(Q())})


def live(now: datetime, changed_since: datetime | None = None) -> dict[str, Any]:
    """Returns a snapshot for `/api/live`.

    It includes recently resolved incidents, so that a client misses none while it reconnects.
    """
    recent = Q(resolved_at=None) | Q(resolved_at__gte=changed_since or now - RECENT)
    health = current.health(current.DEFAULT_WINDOW_SECONDS, now)
    return {"health": vars(health), "incidents": _incidents(recent)}


def _incidents(which: Q) -> list[dict[str, Any]]:
    open_first = F("resolved_at").desc(nulls_first=True)
    found = (
        Incident.objects.filter(which)
        .select_related("rule__agent")
        .order_by(open_first, "-id")[:MOST_INCIDENTS]
    )
    return [
        {
            "id": incident.pk,
            "rule": incident.rule.key,
            "agent": incident.rule.agent_name,
            "tier": incident.tier,
            "peak_tier": incident.peak_tier,
            "state": incident.state,
            "reason": incident.reason,
            "summary": incident.summary,
            "acknowledged_by": incident.acknowledged_by or None,
            "silenced": incident.silenced,
            "page": incident.page_id,
            "opened_at": incident.opened_at,
            "resolved_at": incident.resolved_at,
        }
        for incident in found
    ]


@_for_programs
def rules(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"rules": [asdict(each) for each in rule_status.of_all(timezone.now())]})


@_for_programs
def metrics(request: HttpRequest) -> HttpResponse:
    return HttpResponse(generate_latest(_Collector()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Collector(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from prometheus.families(timezone.now())
        yield from rule_status.families(timezone.now())
