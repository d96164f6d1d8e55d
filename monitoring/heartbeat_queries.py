"""Tells a node what the other nodes' stored heartbeats say. Every function waits for Postgres."""

from datetime import datetime

from django.db.models import F

from bridge.conditions import Condition, Kind
from monitoring.models import Node


def ready_heartbeats(since: datetime) -> dict[str, datetime]:
    """Returns the time of each ready node's latest heartbeat, if that is not older than `since`.

    It leaves out the nodes that have stopped, and those that the worker has judged to be lost.
    """
    ready = Node.objects.filter(ready=True, stopped_at=None, as_of__gte=since)
    return dict(ready.exclude(lost_at__gt=F("as_of")).values_list("id", "as_of"))


def conditions(kind: Kind, since: datetime) -> list[Condition]:
    """Returns the conditions of one kind in every node's latest heartbeat since `since`.

    Nodes that have stopped count too.
    """
    nodes = Node.objects.filter(as_of__gte=since).only("conditions")
    return [each for node in nodes for each in node.reported_conditions if each.kind is kind]
