"""Finds what in the set-up keeps this deployment from answering calls or from sending alerts."""

from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.db.models import Q

from alerts.core.evaluator import Tier
from alerts.gauges.scope import EVALUATION
from alerts.models import Destination
from bridge.models import Agent
from monitoring.figures import current
from monitoring.models import Node, Routine


@dataclass(frozen=True)
class SetupProblem:
    subject: str
    effect: str
    stops_calls: bool = False


_VARIABLES = [
    SetupProblem(
        "OPENAI_API_KEY", "Callers are told that there is technical trouble.", stops_calls=True
    ),
    SetupProblem("TWILIO_AUTH_TOKEN", "Every request from Twilio is refused.", stops_calls=True),
    SetupProblem(
        "TWILIO_ACCOUNT_SID", "Silent streams may not recover, and missed calls are not found."
    ),
    SetupProblem("STEADYLINE_PUBLIC_URL", "Twilio needs an https address for this server."),
]
_AUDIENCES = {
    Tier.ONCALL: SetupProblem(
        "On-call has no destination.", "Nobody is paged. Add one under Settings."
    ),
    Tier.OPS: SetupProblem(
        "Ops has no destination.", "It is not told of incidents. Add one under Settings."
    ),
}


def find(now: datetime) -> list[SetupProblem]:
    config = settings.CONFIG
    problems = [
        SetupProblem(f"{problem.subject} is not set.", problem.effect, problem.stops_calls)
        for problem in _VARIABLES
        if problem.subject not in config.given and not config.demo
    ]
    if not Agent.objects.filter(Q(answers_any_number=True) | Q(numbers__isnull=False)).exists():
        problems.append(
            SetupProblem("No agent answers a number.", "Add one under Settings.", stops_calls=True)
        )
    destinations = Destination.in_use()
    covered = Destination.audiences_covered(destinations)
    problems += [problem for audience, problem in _AUDIENCES.items() if audience not in covered]
    problems += [
        SetupProblem(f"Messages to {each} are failing:", f"{each.error}.")
        for each in destinations
        if each.failing_since
    ]
    if dropped := current.dropped_records(now):
        problems.append(
            SetupProblem(f"{dropped} records were dropped.", "The figures leave them out.")
        )
    return problems


def alerts_are_running(now: datetime) -> bool:
    """Returns whether the rules were evaluated lately, or the worker may still be starting up."""
    lately = now - Routine.LONGEST_GAP
    return (
        Routine.objects.filter(name=EVALUATION, ran_at__gte=lately).exists()
        or not Node.live(now).filter(started_at__lt=lately).exists()
    )
