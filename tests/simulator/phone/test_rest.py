"""The REST API, through the `twilio` package's own client."""

import asyncio
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
import requests
from twilio.base.exceptions import TwilioRestException

from simulator import Twilio, until
from simulator.phone.rest import api, history
from tests.simulator.phone.rest_client import calls_at, fetch, listed, update
from tests.simulator.phone.webhook_server import PUBLIC, connect
from tests.simulator.relay import ACCOUNT, TOKEN

NUMBER = "+15550100"
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
CALLS = f"/2010-04-01/Accounts/{ACCOUNT}/Calls"
AGAIN = connect(action=f"{PUBLIC}/resume", value="again")


async def refusal(request):
    with pytest.raises(TwilioRestException) as caught:
        await request
    return caught.value.status, caught.value.code


async def test_fetch_shows_a_call_live_and_ended(server):
    before = datetime.now(UTC).replace(microsecond=0)
    call = await server.call()
    live = await fetch(server.twilio, call.sid)
    await call.hang_up()
    ended = await fetch(server.twilio, call.sid)

    assert (live.status, live.duration, live.end_time) == ("in-progress", None, None)
    assert (live.to, live._from, live.direction) == (NUMBER, call.from_, "inbound")
    assert (ended.status, ended.duration) == ("completed", str(round(call.seconds)))
    assert before <= ended.start_time <= ended.end_time <= datetime.now(UTC)
    assert [each.sid for each in await listed(server.twilio)] == [call.sid]


@pytest.mark.parametrize("state", ["healthy", "silent", "half-open"])
async def test_twiml_replaces_the_stream(server, state):
    call = await server.call()
    if state != "healthy":
        call.stop_frames(hears_close=state == "silent")
    await update(server.twilio, call.sid, twiml=AGAIN)
    await until(lambda: len(server.events("start")) == 2)
    frames = len(server.events("media"))
    await until(lambda: len(server.events("media")) > frames)

    assert server.events("start")[1]["customParameters"] == {"token": "again"}
    assert len(server.events("stop")) == 1
    assert server.forms("/resume") == call.errors == call.stream_losses == []
    assert server.twilio.api_requests == [("POST", f"{CALLS}/{call.sid}.json", {"Twiml": AGAIN})]


async def test_url_is_fetched_with_its_method(server):
    server.replies["/other"] = ["<Response><Say>Moved.</Say></Response>"]
    call = await server.call()
    await update(server.twilio, call.sid, url=f"{PUBLIC}/other", method="GET")
    await call.wait_ended()

    assert (call.said, server.forms("/other"), call.errors) == (["Moved."], [{}], [])


async def test_completed_ends_the_call_once(server):
    call = await server.call()
    assert (await update(server.twilio, call.sid, status="completed")).status == "completed"
    await call.wait_ended()

    assert (len(server.events("stop")), server.forms("/resume")) == (1, [])
    assert server.forms("/twilio/status")[0]["CallStatus"] == "completed"
    assert await refusal(update(server.twilio, call.sid, twiml=AGAIN)) == (400, 21220)


@pytest.mark.parametrize("reply", [None, '<Response><Pause length="60"/></Response>'])
async def test_update_cuts_short_a_stalled_webhook_or_a_pause(server, reply):
    server.replies["/resume"] = [reply]
    call = await server.call()
    call.abort_stream()
    await until(lambda: server.forms("/resume"))
    await update(server.twilio, call.sid, twiml=AGAIN)
    await until(lambda: call.streams == 2)

    assert call.errors == []


@pytest.mark.parametrize(("document", "code"), [("<Response>", 12100), (connect(), 11100)])
async def test_bad_twiml_is_accepted_and_ends_the_call(server, document, code):
    call = await server.call()
    await update(server.twilio, call.sid, twiml=document)
    await call.wait_ended()

    assert [error.code for error in call.errors] == [code]


async def test_refusals_leave_the_call_alone(server):
    twilio, call = server.twilio, await server.call()
    stranger = calls_at(twilio.api_url, token="wrong")(call.sid)

    assert await refusal(asyncio.to_thread(stranger.update, status="completed")) == (401, 20003)
    assert await refusal(fetch(twilio, "CA" + "0" * 32)) == (404, 20404)
    assert await refusal(update(twilio, "CA" + "0" * 32, twiml=AGAIN)) == (404, 20404)
    assert await refusal(update(twilio, call.sid, twiml=AGAIN.ljust(4001))) == (400, 32018)
    assert await refusal(update(twilio, call.sid, url="/resume")) == (400, 21205)
    assert await refusal(update(twilio, call.sid, status="busy")) == (400, 20001)
    twilio.api_status = 503
    assert await refusal(update(twilio, call.sid, status="completed")) == (503, 20503)
    assert (call.streams, call.ended, server.events("stop")) == (1, False, [])

    twilio.api_status = None
    await update(twilio, call.sid, twiml=AGAIN.ljust(4000))
    assert await until(lambda: call.streams == 2)


async def test_delay_outlasts_a_clients_deadline(server):
    server.twilio.api_delay_seconds = 60
    with pytest.raises(requests.Timeout):
        await asyncio.to_thread(calls_at(server.twilio.api_url, timeout=0.2).list)

    assert await until(lambda: server.twilio.api_requests)


async def test_list_is_filtered_and_paged_newest_first(server):
    twilio = server.twilio
    twilio.largest_page = 2
    times = [NOON + timedelta(minutes=n) for n in (3, -1, 0, 4, 1, 2)]
    sids = {at: twilio.add_past_call(NUMBER, "no-answer", at, seconds=7) for at in times}
    twilio.add_past_call("+15550101", "busy", NOON.timestamp())
    found = await listed(twilio, to=NUMBER, start_time_after=NOON, page_size=50)

    assert [(each.start_time, each.sid) for each in found] == sorted(sids.items())[:0:-1]
    assert {(each.status, each.duration) for each in found} == {("no-answer", "7")}
    assert len(twilio.api_requests) == 3


async def test_a_new_call_does_not_shift_the_next_page(server):
    twilio = server.twilio
    sids = [twilio.add_past_call(NUMBER, "failed", NOON) for _ in range(4)]
    first = await asyncio.to_thread(calls_at(twilio.api_url).page, page_size=2)
    await server.call()
    second = await asyncio.to_thread(first.next_page)

    assert sorted(each.sid for each in [*first, *second]) == sorted(sids)
    assert second.next_page_url is None


@pytest.mark.parametrize("query", [{"PageSize": "0"}, {"StartTime>": "2026-13-01"}, {"Page": "x"}])
async def test_bad_query_gets_twilios_error_body(server, query):
    url = f"{server.twilio.api_url}{CALLS}.json"
    headers = {"Authorization": aiohttp.encode_basic_auth(ACCOUNT, TOKEN)}
    async with server.twilio.http.get(url, params=query, headers=headers) as response:
        body = await response.json()

    assert (response.status, body["status"], body["code"]) == (400, 400, 20001)
    assert body.keys() == {"code", "message", "more_info", "status"}


async def test_history_is_bounded_and_keeps_live_calls(server, monkeypatch):
    monkeypatch.setattr(history, "ENDED_LIMIT", 2)
    monkeypatch.setattr(api, "REQUEST_LIMIT", 2)
    async with Twilio(ACCOUNT, TOKEN, PUBLIC, server.twilio.connect_url) as twilio:
        call = await twilio.call()
        sids = [twilio.add_past_call(NUMBER, "busy", NOON + timedelta(n)) for n in range(5)]
        found = await listed(twilio, page_size=1)

    assert {each.sid for each in found} == {call.sid, *sids[-2:]}
    assert len(twilio.api_requests) == 2
