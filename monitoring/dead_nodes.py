"""Ends the calls of nodes that have vanished, so that a crash does not improve the figures."""

from datetime import datetime, timedelta

from django.db import transaction

from bridge.call.records import Activity, Leg, Outcome, Result
from monitoring.models import Call, Node, Outage, Routine

DEAD_AFTER = timedelta(seconds=60)
CAUSE = "node_lost"


@transaction.atomic
def sweep(now: datetime) -> None:
    # While Postgres is away no heartbeat is stored, and every node looks dead when it returns.
    if now - Routine.ran("dead_nodes", now).unbroken_since < DEAD_AFTER:
        return
    stranded = Call.objects.filter(ended_at=None, as_of__lt=now - DEAD_AFTER).exclude(
        node__in=Node.live(now, DEAD_AFTER)
    )
    for call in stranded.select_for_update(skip_locked=True):
        _give_up(call, now)


def retract(call_ids: list[str]) -> None:
    """A node that was only cut off from Postgres knows better, and its records replace ours."""
    Outage.objects.filter(id__in=[_outage_id(call_id) for call_id in call_ids]).delete()


def _give_up(call: Call, now: datetime) -> None:
    """Leaves each `as_of` alone, so that the node's own later records still count as newer."""
    heartbeat = Node.objects.filter(id=call.node_id).values_list("as_of", flat=True).first()
    last_seen = max(call.as_of, heartbeat or call.as_of)
    call.activity, call.outcome, call.cause = Activity.ENDED, Outcome.LOST, CAUSE
    call.ended_at = now
    call.save()
    if not call.outages.filter(ended_at=None).update(result=Result.FAILED, ended_at=now):
        Outage(
            id=_outage_id(call.id),
            as_of=now,
            call=call,
            leg=Leg.CALLER,
            cause=CAUSE,
            started_at=last_seen,
            detected_at=now,
            ended_at=now,
            result=Result.FAILED,
        ).save()


def _outage_id(call_id: str) -> str:
    return f"{call_id}/{CAUSE}"
