"""Renders the live sections of the overview as HTML.

They hold nothing private, so every viewer is sent the same snapshot.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from django.template.defaultfilters import pluralize
from django.template.loader import render_to_string

from alerts.core.evaluator import Tier
from alerts.models import Delivery, Incident
from bridge.conditions import Kind
from bridge.models import Agent
from bridge.records import Activity, MomentKind, Outcome
from common.formatting import duration
from dashboard.overview import setup_problems, tiles
from monitoring.figures.current import DEFAULT_WINDOW_SECONDS
from monitoring.models import Call, Moment, Node, Sample
from monitoring.node_liveness import DEAD_AFTER, SILENT_AFTER_SECONDS

SECTIONS = ("status", "figures", "incidents", "messages", "calls", "nodes")
MOST_CALLS = 12
MOST_MESSAGES = 3
# The gravest comes first. While one provider refuses us, the other may still be serving the calls.
_PROVIDER_CONDITIONS = {
    Kind.ALL_DOWN: "No provider is up",
    Kind.REFUSED: "A provider refuses us",
    Kind.FIRST_DOWN: "Calls go to the fallback",
    Kind.FALLBACK_DOWN: "The fallback is down",
}


@dataclass(frozen=True)
class Status:
    """The sentence at the top of the overview."""

    level: str  # a tier, or "well"
    text: str


def sections(now: datetime) -> dict[str, str]:
    incidents = list(Incident.objects.filter(resolved_at=None).select_related("rule__agent"))
    incidents.sort(key=lambda incident: -Tier.read(incident.tier).rank)
    problems = setup_problems.find(now)
    live = Call.objects.filter(ended_at=None)
    per_node = dict(live.values_list("node").annotate(Count("id")))
    nodes = list(_nodes(now))
    nodes_up = [node.id for node in nodes if not node.silent]  # type: ignore[attr-defined]
    context = {
        "status": _status(
            incidents, problems, [n.name for n in nodes if n.id not in nodes_up], now
        ),
        "setup_problems": problems,
        "tiles": tiles.build(incidents, now),
        "incidents": incidents,
        "deliveries": Delivery.objects.order_by("-id")[:MOST_MESSAGES],
        "calls": _troubled_first(live, nodes_up),
        "live_count": sum(per_node.values()),
        "nodes": [(node, per_node.get(node.id, 0)) for node in nodes],
    }
    return {name: render_to_string(f"dashboard/sections/{name}.html", context) for name in SECTIONS}


def _troubled_first(live: QuerySet[Call], nodes_up: list[str]) -> list[Call]:
    """Returns the live calls to list, with those in trouble or on a silent node first."""
    sessions = Moment.objects.filter(call=OuterRef("pk"), kind=MomentKind.SESSION).order_by(
        "-as_of"
    )
    node_is_up = Q(node__in=[*nodes_up, ""])
    calm = node_is_up & ~Q(activity__in=[Activity.RECOVERING, Activity.ON_HOLD])
    ranked = live.annotate(outage_count=Count("outages"), node_is_up=node_is_up, calm=calm)
    first = ranked.order_by("calm", "-outage_count", "started_at")[:MOST_CALLS]
    node_name = Node.objects.filter(id=OuterRef("node")).values("name")
    return list(
        first.annotate(
            session_at=Subquery(sessions.values("as_of")[:1]), node_name=Subquery(node_name)
        )
    )


def _nodes(now: datetime) -> QuerySet[Node]:
    """Returns the nodes that have not been judged dead, and marks those that are silent."""
    lag = Sample.objects.filter(node=OuterRef("pk")).order_by("-as_of").values("loop_lag_seconds")
    silent = Q(as_of__lt=now - timedelta(seconds=SILENT_AFTER_SECONDS))
    nodes = Node.live(now, DEAD_AFTER).order_by("name")
    return nodes.annotate(lag_seconds=Subquery(lag[:1]), silent=silent)


def _status(
    incidents: list[Incident],
    problems: list[setup_problems.SetupProblem],
    silent: list[str],
    now: datetime,
) -> Status:
    """Returns the gravest thing that is wrong, or else that all is well."""
    if not setup_problems.alerts_are_running(now):
        return Status(
            Tier.ONCALL, "Alerts are not being evaluated. Check the worker, beat and Redis."
        )
    if incidents and incidents[0].tier != Tier.RECORD:
        worst = incidents[0]
        return Status(
            Tier.read(worst.tier), f"{worst.rule} is at the {worst.get_tier_display()} tier."
        )
    if silent:
        return Status(Tier.OPS, f"Node {silent[0]} has gone silent. Its calls have to resume.")
    reported = [each for node in Node.live(now) for each in node.reported_conditions]
    for kind, heading in _PROVIDER_CONDITIONS.items():
        if detail := next((each.detail for each in reported if each.kind is kind), ""):
            return Status(Tier.OPS, f"{heading}: {detail}.")
    if any(problem.stops_calls for problem in problems):
        return Status(Tier.OPS, "Calls cannot be answered yet.")
    if diverted := Agent.objects.filter(diverts_calls=True).first():
        return Status(Tier.OPS, f"New calls for {diverted} are diverted to its transfer number.")
    since = now - timedelta(seconds=DEFAULT_WINDOW_SECONDS)
    if lost := Call.objects.filter(outcome=Outcome.LOST, ended_at__gte=since).count():
        span = duration(DEFAULT_WINDOW_SECONDS)
        return Status(Tier.OPS, f"{lost} call{pluralize(lost)} lost in the last {span}.")
    if incidents:
        return Status(Tier.RECORD, f"{incidents[0].rule} is being watched. Nobody needs to act.")
    return Status("well", "All is well.")
