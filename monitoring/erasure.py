"""Forgets a caller. Their calls stay, without a number or a word, so that no figure changes."""

from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet

from bridge.models import CallState
from monitoring.models import LAST_FOUR, Call, Erasure, Outage, ToolRun, Turn


def calls_from(caller: str) -> QuerySet[Call]:
    return Call.objects.alias(last_four=LAST_FOUR).filter(last_four=caller[-4:], caller=caller)


@transaction.atomic
def erase(caller: str, by: str, now: datetime) -> Erasure:
    sids = list(calls_from(caller).values_list("id", flat=True))
    calls = Call.objects.filter(id__in=sids)
    calls.update(erased=True)
    scrub(calls)
    return Erasure.objects.create(at=now, by=by, last_four=caller[-4:], calls=len(sids))


def scrub(calls: QuerySet[Call]) -> None:
    """Of those that are erased. A live call or a spool may go on sending their records."""
    if sids := list(calls.filter(erased=True).values_list("id", flat=True)):
        Call.objects.filter(id__in=sids).exclude(caller="").update(caller="")
        Turn.objects.filter(call__in=sids).delete()
        for table in (Outage, ToolRun):
            table.objects.filter(call__in=sids).exclude(detail="").update(detail="")
        CallState.objects.filter(sid__in=sids, erased=False).update(erased=True, checkpoint="")
