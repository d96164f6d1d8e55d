"""The signatures and tokens that keep all but Twilio out."""

import re
from dataclasses import replace

import aiohttp
import pytest
from twilio.request_validator import RequestValidator

from bridge.records import CallRecord
from bridge.twilio import consumer, tokens
from bridge.twilio.rest import Rest
from simulator import until
from steadyline import config
from tests.bridge.conftest import ACCOUNT_SID, AUTH_TOKEN, PUBLIC_URL

FORM = {"CallSid": "CA" + "a" * 32, "From": "+12025550123", "To": "+12025550100"}
STREAM_URL = "wss://calls.example.com/twilio/stream"


def signature(url, form=None, token=AUTH_TOKEN):
    return {"X-Twilio-Signature": RequestValidator(token).compute_signature(url, form)}


async def post(bridge, path="/twilio/voice", form=FORM, headers=None):
    headers = signature(PUBLIC_URL + path, form) if headers is None else headers
    async with bridge.twilio.http.post(bridge.url + path, data=form, headers=headers) as response:
        return response.status, await response.text()


async def token_for(bridge, form=FORM):
    return re.search(r'name="token" value="(.+?)"', (await post(bridge, form=form))[1])[1]


async def open_stream(bridge, token=None, signed_url=STREAM_URL):
    socket = await bridge.twilio.http.ws_connect(
        f"{bridge.url}/twilio/stream", headers=signature(signed_url)
    )
    if token is not None:
        start = {
            "streamSid": "MZ1",
            "callSid": FORM["CallSid"],
            "customParameters": {"token": token},
        }
        await socket.send_json({"event": "start", "start": start})
    return socket


async def refused(socket):
    return (await socket.receive(timeout=10)).data == 4003


@pytest.mark.parametrize("path", ["/twilio/voice", "/twilio/resume", "/twilio/status"])
async def test_webhooks_need_twilios_signature(bridge, path):
    for headers in (
        {},
        signature(PUBLIC_URL + path, FORM, token="another"),
        signature(bridge.url + path, FORM),
        signature(PUBLIC_URL + path, FORM | {"To": "+12025550101"}),
    ):
        assert (await post(bridge, path, headers=headers))[0] == 403
    assert bridge.records == []
    assert (await post(bridge, path))[0] == 200


@pytest.mark.parametrize(
    ("fields", "headers", "counted"),
    [
        ({}, {}, 0),
        ({"AccountSid": "AC" + "f" * 32}, {}, 0),
        ({"AccountSid": ACCOUNT_SID}, {}, 1),  # A proxy has dropped the signature.
        ({}, signature(PUBLIC_URL + "/twilio/voice", FORM, token="another"), 1),
    ],
)
async def test_refusal_counts_as_a_bad_signature_only_if_twilio_may_have_sent_it(
    bridge, fields, headers, counted
):
    assert (await post(bridge, form=FORM | fields, headers=headers))[0] == 403
    assert len(bridge.stats.conditions()) == counted


async def test_without_an_auth_token_nothing_is_signed(bridge):
    [node] = bridge.nodes
    node.use_account(replace(node.account, auth_token=""))
    headers = signature(PUBLIC_URL + "/twilio/voice", FORM, token="")
    assert (await post(bridge, headers=headers))[0] == 403


@pytest.fixture
def restart_with(bridge, tmp_path):
    """Gives the node the account that these variables describe."""

    def restart(**env):
        usual = {
            "STEADYLINE_HOME": str(tmp_path),
            "STEADYLINE_PUBLIC_URL": PUBLIC_URL,
            "STEADYLINE_TWILIO_API_URL": bridge.twilio.api_url,
            "TWILIO_ACCOUNT_SID": ACCOUNT_SID,
            "TWILIO_AUTH_TOKEN": AUTH_TOKEN,
        }
        account = config.load(usual | env).account
        bridge.nodes[0].use_account(account)
        return Rest(bridge.twilio.http, account)

    return restart


async def test_calls_and_the_api_go_on_through_a_rotation_of_the_token(bridge, restart_with):
    bridge.twilio.secondary_token = "second"
    rest = restart_with(TWILIO_SECONDARY_AUTH_TOKEN="second")
    call, _ = await bridge.greeted_call()
    bridge.twilio.promote_secondary_token()
    call.abort_stream()
    await until(lambda: call.streams == 2 or call.ended)
    assert (call.errors, await rest.is_over(call.sid)) == ([], False)


async def test_shared_keys_sign_calls_and_one_that_is_not_set_is_named(bridge, restart_with):
    bridge.twilio.shared_key = "new-key"
    reply = await bridge.twilio.request(f"{PUBLIC_URL}/twilio/voice", FORM)
    assert (reply.status, b"TWILIO_SHARED_KEYS" in reply.body) == (403, True)
    restart_with(TWILIO_SHARED_KEYS="old-key, new-key")
    call = await bridge.twilio.call()
    assert (call.streams, call.errors) == (1, [])


async def test_api_key_is_used_for_the_api_and_signs_nothing(bridge, restart_with):
    bridge.twilio.api_keys = {"SK1": "secret"}
    call = await bridge.twilio.call()
    rest = restart_with(TWILIO_AUTH_TOKEN="other", TWILIO_API_KEY="SK1", TWILIO_API_SECRET="secret")
    assert await rest.is_over(call.sid) is False
    headers = signature(f"{PUBLIC_URL}/twilio/voice", FORM, token="secret")
    assert (await post(bridge, headers=headers))[0] == 403


async def test_bad_webhooks_are_told_why(bridge):
    assert await post(bridge, form={"To": "+1"}) == (
        400,
        "Refused: CallSid is missing or malformed\n",
    )
    assert (await post(bridge, form=FORM | {"X": "x" * 70_000}))[0] == 413
    async with bridge.twilio.http.get(f"{bridge.url}/twilio/voice") as response:
        assert (response.status, "POST" in await response.text()) == (405, True)


async def test_every_value_of_every_field_has_to_be_signed(bridge):
    form = FORM | {"FromCity": "", "CallerName": "Zoë & Co+"}
    headers, fields = signature(f"{PUBLIC_URL}/twilio/voice", form), list(form.items())
    for added in ([("From", "+12025550199")], [("Extra", "")]):
        for changed in (fields + added, added + fields):
            assert (await post(bridge, form=changed, headers=headers))[0] == 403
    assert (await post(bridge, form=[("A", "")] * 1001, headers=headers))[0] == 413
    assert (await post(bridge, form=fields, headers=headers))[0] == 200


async def test_webhook_posted_twice_is_one_call(bridge):
    await post(bridge)
    await post(bridge)
    assert len([record for record in bridge.records if isinstance(record, CallRecord)]) == 1


async def test_token_fits_twilios_limit(bridge):
    long = FORM | {"CallSid": "C" * 64, "From": "sip:" + "é<x" * 200, "To": "9" * 300}
    assert len("token" + await token_for(bridge, long)) < 500


async def test_upgrade_needs_twilios_signature(bridge):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await open_stream(bridge, signed_url="wss://other.example.com/twilio/stream")
    await (await open_stream(bridge, signed_url=STREAM_URL + "/")).close()
    assert bridge.stats.signed_at is None  # `doctor` opens such streams, which must not count.


async def test_streams_without_a_good_token_never_reach_the_provider(bridge, monkeypatch):
    monkeypatch.setattr(consumer, "START_SECONDS", 0.2)
    good = await token_for(bridge)
    of_another_call = await token_for(bridge, FORM | {"CallSid": "CA" + "b" * 32})
    for token in (None, "", good[:-2], of_another_call):
        assert await refused(await open_stream(bridge, token))
    monkeypatch.setattr(tokens, "LIFE_SECONDS", -1)
    assert await refused(await open_stream(bridge, good))
    assert not any(session.received for session in bridge.realtime.sessions)


async def test_token_works_once(bridge):
    token = await token_for(bridge)
    first = await open_stream(bridge, token)
    assert (await first.receive_json(timeout=10))["event"] == "media"
    assert await refused(await open_stream(bridge, token))
    await first.send_json({"event": "stop"})
    await until(lambda: not bridge.calls.in_progress())
    assert await refused(await open_stream(bridge, token))
