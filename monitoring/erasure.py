"""Forgets a caller. Their calls stay, without a number or a word, so that no figure changes."""

from datetime import datetime

from django.db import transaction
from django.db.models import Q, QuerySet

from bridge import state_table
from monitoring.models import Call, Erasure, Outage, ToolRun, Turn


def calls_from(caller: str) -> QuerySet[Call]:
    """A number also finds the SIP addresses that hold it."""
    in_address = Q(number__in=[f"sip:{caller}", f"sip:{caller.removeprefix('+')}"])
    calls: QuerySet[Call] = Call.by_caller().filter(last_four=_last_four(caller))
    return calls.filter(Q(caller=caller) | in_address)


def _last_four(caller: str) -> str:
    return caller.partition("@")[0][-4:]


@transaction.atomic
def erase(caller: str, by: str, now: datetime) -> Erasure:
    sids = list(calls_from(caller).values_list("id", flat=True))
    calls = Call.objects.filter(id__in=sids)
    calls.update(erased=True)
    scrub(calls)
    return Erasure.objects.create(at=now, by=by, last_four=_last_four(caller), calls=len(sids))


@transaction.atomic(savepoint=False)
def scrub(calls: QuerySet[Call]) -> None:
    """Of those that are erased. A live call or a spool may go on sending their records."""
    if sids := list(calls.filter(erased=True).values_list("id", flat=True)):
        Call.objects.filter(id__in=sids).exclude(caller="").update(caller="")
        Turn.objects.filter(call__in=sids).delete()
        for table in (Outage, ToolRun):
            table.objects.filter(call__in=sids).exclude(detail="").update(detail="")
        state_table.erase(sids)
