"""Finds another caller ID for a transfer that Twilio has refused.

Twilio refuses a transfer whose caller ID is neither a real caller's number nor the account's own.
A browser call names no such number, and the one in a SIP address may belong to the PBX. Only the
REST API knows the account's numbers, so these calls come back to a webhook that can wait for it.
"""

import asyncio
import logging

from bridge.twilio.account import Account
from bridge.twilio.rest import CALL_SECONDS, Rest, RestError
from common import http_client

logger = logging.getLogger(__name__)


async def find_caller_id(account: Account, sid: str, tried: str) -> str:
    """Returns one of the account's numbers, preferably one that we answer.

    It returns an empty string if there is none, or if `tried` is itself one of them, because then
    the caller ID is not why the transfer failed.
    """
    try:
        async with http_client.client() as http, asyncio.timeout(CALL_SECONDS):
            owned = [each async for each in Rest(http, account).numbers()]
    except (RestError, TimeoutError) as error:
        logger.warning("call=%s found no caller ID for its transfer: %r", sid, error)
        return ""
    owned.sort(key=lambda each: not account.takes_calls_at(each.get("voice_url")))
    numbers: list[str] = [each["phone_number"] for each in owned]
    if not numbers:
        logger.warning("call=%s cannot be transferred: the Twilio account has no number", sid)
    return numbers[0] if numbers and tried not in numbers else ""
