"""Erases a caller. Their calls stay, without number or transcript, so that no figure changes."""

from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet

from bridge.ownership import cleanup
from bridge.twilio import parties
from monitoring import callers
from monitoring.models import Call, Erasure, Outage, ToolRun, Turn


def calls_from(caller: str) -> QuerySet[Call]:
    """Returns a caller's calls. A number also finds the addresses that hold it, and vice versa."""
    calls: QuerySet[Call] = Call.by_caller().filter(callers.same_as(caller))
    return calls


def is_ambiguous(caller: str) -> bool:
    """Returns whether this is a national number that fits callers from more than one country."""
    stored = calls_from(caller).order_by().values_list("caller", flat=True).distinct()
    return len({parties.number_of(each) for each in stored} - {""}) > 1


@transaction.atomic
def erase(caller: str, by: str, now: datetime) -> Erasure:
    """Erases a caller from all their calls, and returns the log entry of who did."""
    sids = list(calls_from(caller).values_list("id", flat=True))
    calls = Call.objects.filter(id__in=sids)
    calls.update(erased=True)
    scrub(calls)
    last_four = parties.parse(caller).last_four
    return Erasure.objects.create(at=now, by=by, last_four=last_four, calls=len(sids))


@transaction.atomic(savepoint=False)
def scrub(calls: QuerySet[Call]) -> None:
    """Deletes personal data from those of the calls that are marked as erased.

    It runs again whenever records are stored, because a late record can bring the data back.
    """
    if sids := list(calls.filter(erased=True).values_list("id", flat=True)):
        Call.objects.filter(id__in=sids).exclude(caller="").update(caller="")
        Turn.objects.filter(call__in=sids).delete()
        for table in (Outage, ToolRun):
            table.objects.filter(call__in=sids).exclude(detail="").update(detail="")
        cleanup.erase(sids)
