"""The `twilio` package's REST client, pointed at the simulator."""

import asyncio

from twilio.http.http_client import TwilioHttpClient
from twilio.rest import Client

from simulator import loopback
from tests.simulator.relay import ACCOUNT, TOKEN


def calls_at(api_url, token=TOKEN, timeout=10):
    loopback.require_loopback(api_url)
    http = TwilioHttpClient(timeout=timeout)
    http.session.trust_env = False
    client = Client(ACCOUNT, token, http_client=http, environment={"TWILIO_EDGE": ""})
    client.api.base_url = api_url
    return client.calls


async def update(twilio, sid, **fields):
    return await asyncio.to_thread(calls_at(twilio.api_url)(sid).update, **fields)


async def fetch(twilio, sid):
    return await asyncio.to_thread(calls_at(twilio.api_url)(sid).fetch)


async def listed(twilio, **filters):
    return await asyncio.to_thread(calls_at(twilio.api_url).list, limit=100, **filters)
