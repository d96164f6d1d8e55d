"""Finds calls that Twilio could not bring to us at all. No node can record those."""

import asyncio
import logging
from datetime import datetime, timedelta

from bridge import outbound
from bridge.call.records import Activity, CallRecord, Outcome
from bridge.models import PhoneNumber
from bridge.twilio.account import Account
from bridge.twilio.rest import ListedCall, Rest, RestError
from monitoring.models import Call
from monitoring.presumed import NEVER_REACHED
from monitoring.store import store

logger = logging.getLogger(__name__)

# Twilio's list runs a little behind, so each look overlaps the last.
OVERLAP = timedelta(minutes=15)
FURTHEST_BACK = timedelta(days=30)


def find(account: Account, now: datetime) -> None:
    for number in PhoneNumber.objects.select_related("agent"):
        since = max(number.assigned_at, number.listed_to or number.assigned_at, now - FURTHEST_BACK)
        try:
            listed = asyncio.run(_inbound(account, number.number, since))
        except RestError as error:
            logger.warning("Could not look for missed calls to %s: %s", number.agent, error)
            continue
        known = set(
            Call.objects.filter(id__in=[c.sid for c in listed]).values_list("id", flat=True)
        )
        lacking = [call for call in listed if call.sid not in known]
        store([_record(call, number) for call in lacking if call.ended_at])
        listed_to = min(
            [now - OVERLAP, *(call.started_at for call in lacking if not call.ended_at)]
        )
        PhoneNumber.objects.filter(id=number.pk).update(listed_to=listed_to)


async def _inbound(account: Account, number: str, since: datetime) -> list[ListedCall]:
    """Twilio's times are whole seconds, and its filter may go by whole days."""
    since = since.replace(microsecond=0)
    async with outbound.client() as http:
        calls = Rest(http, account).calls_to(number, since)
        return [call async for call in calls if call.inbound and call.started_at >= since]


def _record(call: ListedCall, number: PhoneNumber) -> CallRecord:
    ended_at = (call.ended_at or call.started_at).timestamp()
    return CallRecord(
        id=call.sid,
        as_of=ended_at,
        node_id="",
        agent_name=number.agent.name,
        caller=call.caller,
        called=number.number,
        started_at=call.started_at.timestamp(),
        ended_at=ended_at,
        activity=Activity.ENDED,
        outcome=Outcome.LOST,
        cause=f"{NEVER_REACHED}_{call.status.replace('-', '_')}",
        stream=-1,  # any node's own record wins, such as one that is still in a spool
    )
