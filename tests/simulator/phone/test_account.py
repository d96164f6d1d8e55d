"""Kinds of account and of caller, judged by the `twilio` package where it can."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from twilio.base.exceptions import TwilioException
from twilio.request_validator import RequestValidator, get_signature_algorithm

from simulator import until
from tests.simulator.phone.rest_client import calls_at
from tests.simulator.phone.webhook_server import PUBLIC
from tests.simulator.relay import TOKEN

OURS = "+12025550100"


def dial(attributes=""):
    return [f'<Response><Dial action="/d" {attributes}>+12025550199</Dial></Response>']


@pytest.mark.parametrize(
    ("from_", "attributes", "shown"),
    [
        ("+12025550123", "", ["+12025550123"]),
        ("+266696687", "", []),
        ("anonymous", "", []),
        ("client:alice", "", []),
        ("sip:+12025550123@pbx.example", "", []),
        ("client:alice", f'callerId="{OURS}"', [OURS]),
        ("client:alice", 'callerId="+12025550177"', []),
    ],
)
async def test_dial_needs_a_usable_caller_id(server, from_, attributes, shown):
    server.twilio.numbers = [{"phone_number": OURS}]
    server.replies["/twilio/voice"] = dial(attributes)
    call = await server.twilio.call("sip:desk@example.sip.twilio.com", from_)
    assert (call.caller_ids, [e.code for e in call.errors]) == (shown, [] if shown else [13214])
    assert server.forms("/d")[0]["DialCallStatus"] == ("completed" if shown else "failed")


@pytest.mark.parametrize(("outcome", "told"), [("completed",) * 2, ("no-answer", "canceled")])
async def test_caller_who_hangs_up_during_a_dial(server, outcome, told):
    server.twilio.dial_status, server.twilio.dial_seconds = outcome, 30
    server.replies["/twilio/voice"] = dial()
    call = await server.twilio.call()
    await call.hang_up()
    [form] = server.forms("/d")
    assert (form["CallStatus"], form["DialCallStatus"]) == ("completed", told)


async def test_default_voice_has_no_japanese(server):
    server.replies["/twilio/voice"] = [
        '<Response><Say language="ja-JP">一</Say>'
        '<Say language="ja-JP" voice="Polly.Mizuki">二</Say></Response>'
    ]
    call = await server.twilio.call()
    assert (call.said, len(call.errors)) == (["二"], 1)


async def test_trial_account_has_no_streams(server):
    server.twilio.account_type = "Trial"
    call = await server.twilio.call()
    assert (call.streams, call.ended, "trial" in call.said[0]) == (0, True, True)


async def test_shared_key_signs_in_place_of_the_token(server):
    server.twilio.shared_key = "shared"
    await server.twilio.request(f"{PUBLIC}/x", {"A": "1"})
    [(_, form, headers)] = server.requests
    algorithm = get_signature_algorithm(headers["X-Twilio-Webhooks-Signature-Settings"])
    signature = headers["X-Twilio-Signature"]
    assert RequestValidator("shared").validate(f"{PUBLIC}/x", form, signature, algorithm)
    assert server.signatures.pop() is False


async def test_secondary_token_works_for_the_api_and_signs_once_promoted(server):
    twilio = server.twilio
    twilio.secondary_token = "second"
    assert await asyncio.to_thread(calls_at(twilio.api_url, "second").list) == []
    await twilio.request(f"{PUBLIC}/x", {})
    twilio.promote_secondary_token()
    await twilio.request(f"{PUBLIC}/x", {})
    assert (server.signatures.pop(), server.signatures) == (False, [True])
    with pytest.raises(TwilioException, match="401"):
        await asyncio.to_thread(calls_at(twilio.api_url, TOKEN).list)


async def test_region_has_its_own_token_and_calls(server):
    regional_url = await server.twilio.move_to_region("ie1", "irish")
    await (await server.twilio.call()).hang_up()
    assert set(server.signatures) == {False}
    server.signatures.clear()
    assert await asyncio.to_thread(calls_at(server.twilio.api_url).list) == []
    assert len(await asyncio.to_thread(calls_at(regional_url, "irish").list)) == 1


async def test_failed_webhook_is_a_notification_at_once_and_an_event_later(server):
    twilio, url = server.twilio, f"{PUBLIC}/twilio/voice"
    server.replies["/twilio/voice"] = [502]
    call = await twilio.call()
    await until(lambda: call.ended)
    earlier = twilio.add_past_call(
        OURS, "failed", datetime.now(UTC) - timedelta(minutes=16), webhook=url, http_status=502
    )
    calls = calls_at(twilio.api_url)
    [error] = await asyncio.to_thread(calls(call.sid).notifications.list)
    assert (error.error_code, error.request_url) == ("11200", url)
    assert await asyncio.to_thread(calls(call.sid).events.list) == []
    [event] = await asyncio.to_thread(calls(earlier).events.list)
    assert (event.request["url"], event.response["response_code"]) == (url, 502)
