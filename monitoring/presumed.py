"""Outages that no node could record, so that a crash or a blocked stream cannot improve the
figures. Each is only presumed, and gives way to any later word from a node."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, F, OuterRef

from bridge.call.records import Activity, CallRecord, Leg, Outcome, Result, ToolResult
from bridge.models import CallState
from monitoring import periods
from monitoring.models import Call, Node, Outage, Routine

DEAD_AFTER = timedelta(seconds=60)
NEWS_FOR = timedelta(hours=24)
STATE_KEPT_FOR = timedelta(hours=1)
NEVER_REACHED = "never_reached"


@transaction.atomic
def sweep_dead_nodes(now: datetime) -> None:
    # While Postgres is away no heartbeat is stored, and every node looks dead when it returns.
    if now - Routine.ran("dead_nodes", now).unbroken_since < DEAD_AFTER:
        return
    silent = Node.objects.filter(stopped_at=None, as_of__range=(now - NEWS_FOR, now - DEAD_AFTER))
    silent.exclude(lost_at__gt=F("as_of")).update(lost_at=now)
    stranded = Call.objects.filter(ended_at=None, as_of__lt=now - DEAD_AFTER).exclude(
        node__in=Node.live(now, DEAD_AFTER)
    )
    for call in stranded.select_for_update(skip_locked=True):
        _give_up(call)
    # Opened by a node that died before it could say so in a checkpoint.
    orphans = Outage.objects.filter(ended_at=None, call__ended_at__lt=now - DEAD_AFTER)
    periods.note_late(at.timestamp() for at in orphans.values_list("detected_at", flat=True))
    orphans.filter(stream__lt=F("call__stream")).update(
        result=Result.RECOVERED, ended_at=F("detected_at")
    )
    orphans.update(result=Result.FAILED, ended_at=F("detected_at"))
    # Checkpoints that no node was left to delete.
    left = CallState.objects.filter(seen_at__lt=now - DEAD_AFTER).exclude(checkpoint="")
    ended = Call.objects.filter(id=OuterRef("sid")).exclude(ended_at=None)
    left.filter(Exists(ended)).update(checkpoint="")
    CallState.objects.filter(seen_at__lt=now - STATE_KEPT_FOR).delete()


def reconcile(stored: Sequence[CallRecord]) -> None:
    """The node that gave up waiting for a stream cannot know whether another node took it. That
    its record is still the newest says that none did."""
    Outage.objects.filter(id__in=[_outage_id(call.id) for call in stored]).delete()
    unreached = [call.id for call in stored if call.cause.startswith(("no_stream", NEVER_REACHED))]
    for call in Call.objects.filter(id__in=unreached, outages=None):
        _presume_outage(call, call.started_at)


def _give_up(call: Call) -> None:
    """Leaves each `as_of` alone, so that the node's own later records still count as newer."""
    heartbeat = Node.objects.filter(id=call.node_id).values_list("as_of", flat=True).first()
    last_seen = max(call.as_of, heartbeat or call.as_of)
    call.activity, call.outcome, call.cause = Activity.ENDED, Outcome.LOST, "node_lost"
    # Not now: after a day's downtime, that would page someone about yesterday's calls.
    call.ended_at = last_seen + DEAD_AFTER
    call.save()
    periods.note_late([call.ended_at.timestamp(), last_seen.timestamp()])
    call.tool_runs.filter(result=ToolResult.RUNNING).update(result=ToolResult.UNKNOWN)
    if not call.outages.filter(ended_at=None).update(result=Result.FAILED, ended_at=call.ended_at):
        _presume_outage(call, last_seen)


def _presume_outage(call: Call, since: datetime) -> None:
    ended_at = call.ended_at or since
    Outage(
        id=_outage_id(call.id),
        as_of=ended_at,
        call=call,
        leg=Leg.CALLER,
        cause=call.cause,
        started_at=since,
        detected_at=ended_at,
        ended_at=ended_at,
        result=Result.FAILED,
    ).save()


def _outage_id(sid: str) -> str:
    return f"{sid}/presumed"
