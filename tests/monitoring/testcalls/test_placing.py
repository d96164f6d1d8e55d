"""Whole test calls, against nodes and a provider on real sockets."""

import asyncio
import json
import time
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web
from django.utils import timezone
from twilio.request_validator import RequestValidator

from bridge.agents import clips
from bridge.call import events
from bridge.models import Agent, CallState
from bridge.ownership import leases
from bridge.testcalls import sandbox, signatures
from bridge.testcalls.phone import Phone, token_in
from bridge.twilio.account import RESUME_PATH, STREAM_PATH, VOICE_PATH, Account
from common import http_client
from monitoring import models
from monitoring.ingest.store import store
from monitoring.testcalls import placing, queue
from simulator import Answer, Receiver, loopback, until
from tests.bridge.conftest import AUTH_TOKEN, bridge, has_fallback, nodes, spares  # noqa: F401
from tests.threads import off_loop

ALL_PASSED = dict.fromkeys(("webhook", "stream", "greeting", "transcript", "reply"), "passed")
BOOKS = Answer(tool="book_table", arguments={"people": 2, "time": "19:00", "name": "Sato"})


class Rig:
    """A node whose public URL is its own address, and whose agents and records are in Postgres."""

    def __init__(self, parts):
        self.parts, self.realtime, self.node = parts, parts.realtime, parts.nodes[0]
        self.account = replace(self.node.account, public_url=self.node.url)
        self.node.use_account(self.account)
        parts.twilio.public_url = self.node.url

    async def change(self, **fields):
        await off_loop(lambda: Agent.objects.update(**fields))

    async def add_tool(self, name="book_table", **fields):
        fields = {"url": self.parts.restaurant.url, "description": "Does it."} | fields
        await off_loop(lambda: Agent.objects.get().tools.create(name=name, **fields))

    async def load(self):
        await off_loop(self.node.runtime._agent_cache.read_database)

    async def call(self, on_step=lambda step: None, **account):
        def take():
            asked = queue.ask(Agent.objects.get(), "command", "", timezone.now())
            return queue.take(asked.sid, timezone.now() + queue.SHORTEST_PAUSE)

        await self.load()
        call = await off_loop(take)
        await placing.place(call, replace(self.account, **account), on_step)
        await off_loop(call.refresh_from_db)
        return call

    async def phone(self, http):
        await self.load()
        self.sid = sandbox.new_sid(await off_loop(lambda: Agent.objects.get().pk))
        return Phone(http, self.account, self.sid, "")

    async def store_records(self):
        while True:
            await asyncio.sleep(0.2)
            batch, self.parts.records[:] = self.parts.records[:], []
            if batch:
                await off_loop(store, batch)


@pytest.fixture
async def rig(bridge):  # noqa: F811
    rig = Rig(bridge)
    rig.storing = asyncio.create_task(rig.store_records())
    yield rig
    rig.storing.cancel()
    assert bridge.twilio.api_requests == []
    assert (bridge.stats.conditions(), bridge.restaurant.bookings) == ([], 0)


@pytest.fixture
async def http():
    async with http_client.client() as http:
        yield http


def statuses(call):
    return {step.name: step.status for step in call.steps_taken}


def failure(call):
    assert call.result == "failed"
    assert call.message.startswith(f"The {call.failed_step.name} step failed: ")
    return call.failed_step.name


async def test_working_agent_passes_and_each_step_is_timed(rig):
    rig.realtime.script(Answer(0.5, delay_seconds=1), Answer(0.5, delay_seconds=2))
    call = await rig.call()
    assert (call.result, statuses(call)) == ("passed", ALL_PASSED | {"tools": "skipped"})
    seconds = {step.name: step.seconds for step in call.steps_taken}
    assert seconds["reply"] > 2.3
    assert seconds["greeting"] > 1
    await until(lambda: not rig.node.calls)
    assert rig.node.stats.signed_at is None
    assert rig.node.stats.bad_messages == 0


@pytest.mark.parametrize(
    ("fields", "skipped"),
    [
        ({"language": "ja", "answers_any_number": False}, {}),
        ({"speaks_first": False}, {"greeting": "skipped"}),
        ({"diverts_calls": True, "transfer_number": "+12025550199"}, {}),
    ],
    ids=str,
)
async def test_every_kind_of_agent_can_pass(rig, fields, skipped):
    await rig.change(**fields)
    call = await rig.call()
    assert statuses(call) == ALL_PASSED | {"tools": "skipped"} | skipped, call.message


@pytest.mark.parametrize("nodes", [2])
async def test_stream_may_reach_another_node_which_writes_nothing_either(rig, monkeypatch):
    other = rig.parts.nodes[1]
    other.use_account(rig.account)
    monkeypatch.setattr(Account, "stream_url", other.url + STREAM_PATH)
    await rig.add_tool()
    await off_loop(other.runtime._agent_cache.read_database)
    rig.realtime.script(Answer(0.3), BOOKS)
    call = await rig.call()
    await until(lambda: not (rig.node.calls or other.calls), 40)
    await asyncio.sleep(0.5)
    stored = await off_loop(lambda: models.Call.objects.get())
    assert (call.result, stored.node_id, stored.outcome) == ("passed", "node1", "completed")


def test_question_is_in_the_agents_language_or_else_in_english():
    assert clips.question("ja") != clips.question("en") == clips.question("fr")


async def test_wrong_key_fails_the_greeting_although_the_last_resort_plays(rig):
    await rig.change(transfer_number="+12025550199")
    rig.realtime.refuse("key")
    for session in rig.realtime.open_sessions:
        session.abort()
    call = await rig.call()
    assert failure(call) == "greeting"
    assert "the provider refused the key. Check OPENAI_API_KEY" in call.message
    assert await off_loop(models.Moment.objects.filter(detail="goodbye").exists)


@pytest.mark.slow
async def test_mute_provider_fails_the_greeting_although_hold_music_plays(rig):
    rig.realtime.default_answer = Answer(delay_seconds=100)
    call = await rig.call()
    assert failure(call) == "greeting"
    assert "the model did not reply" in call.message
    assert await off_loop(models.Moment.objects.filter(kind="hold").exists)


@pytest.mark.slow
async def test_provider_that_goes_mute_after_a_long_greeting_fails_the_reply(rig):
    rig.realtime.script(Answer(25))
    rig.realtime.default_answer = Answer(delay_seconds=100)
    call = await rig.call()
    assert (failure(call), statuses(call)["transcript"]) == ("reply", "passed")


@pytest.mark.slow
async def test_asking_whether_the_caller_is_there_is_no_reply(rig):
    await rig.change(idle_after_seconds=3)
    rig.realtime.script(Answer(0.3), Answer(tool="wait_for_user"))
    call = await rig.call()
    assert (failure(call), "not in reply to the question" in call.message) == ("reply", True)


async def test_agent_without_a_transcription_model_fails_as_its_real_calls_do(rig):
    await rig.change(transcription_model="")
    assert "refused the agent's settings. Check the agent's models" in (await rig.call()).message


@pytest.mark.parametrize(
    ("words", "said"), [(None, "audio_unintelligible"), ("", "not transcribed")]
)
@pytest.mark.slow
async def test_question_that_is_not_transcribed_fails(rig, words, said):
    rig.realtime.script_transcripts(words)
    call = await rig.call()
    assert failure(call) == "transcript"
    assert said in call.message


@pytest.mark.slow
async def test_node_that_stores_nothing_is_not_blamed_on_the_provider(rig):
    rig.storing.cancel()
    assert "stored nothing of the call" in (await rig.call()).message


async def test_write_is_not_sent_and_the_model_is_told_why_but_a_read_is_sent(rig):
    async with Receiver() as service:
        await rig.add_tool()
        await rig.add_tool("opening_hours", url=service.url("hours"), read_only=True)
        rig.realtime.script(Answer(0.3), replace(BOOKS, more_tools=[("opening_hours", {})]))
        call = await rig.call()
    assert call.result == "passed"
    assert [body["call_sid"] for body in service.messages("hours")] == [call.sid]
    items = [item for session in rig.realtime.sessions for item in session.items]
    outputs = [item["output"] for item in items if item["type"] == "function_call_output"]
    [refusal] = [output for output in outputs if output != "ok"]
    assert "this is an automated test call" in json.loads(refusal)["error"]
    run = await off_loop(lambda: models.ToolRun.objects.get(name="book_table"))
    assert (run.detail, run.service_failed) == ("not sent, because this is a test call", None)


async def test_health_urls_are_checked(rig):
    async with Receiver() as service:
        await rig.add_tool(health_url=service.url("health"))
        assert statuses(await rig.call())["tools"] == "passed"
        service.script("health", 500)
        call = await rig.call()
    assert failure(call) == "tools"
    assert "the health URL of book_table failed (HTTP 500)" in call.message


@pytest.mark.parametrize(
    ("answer", "result", "said"),
    [
        ({"status": 502}, "failed", "answered with HTTP 502"),
        ({"status": 302, "headers": {"Location": "/login"}}, "failed", "HTTP 302"),
        ({"text": "<html>Welcome to nginx</html>"}, "failed", "something other than TwiML"),
        ({"status": 403, "text": "Refused: the signature does not match"}, "skipped", "older"),
    ],
)
async def test_public_url_that_leads_elsewhere(rig, answer, result, said):
    async def respond(request):
        return web.Response(**answer)

    async with loopback.serve([web.post(VOICE_PATH, respond)]) as url:
        call = await rig.call(public_url=url)
    assert (call.result, said in call.message) == (result, True)


async def test_unreachable_public_url_fails_the_webhook(rig):
    async with loopback.serve([]) as url:
        pass
    call = await rig.call(public_url=url)
    assert failure(call) == "webhook"
    assert "nothing takes connections at 127.0.0.1" in call.message


async def test_proxy_that_passes_no_upgrade_fails_the_stream(rig):
    async def offer(request):
        twiml = '<Connect><Stream><Parameter name="token" value="t"/></Stream></Connect>'
        return web.Response(text=f"<Response>{twiml}</Response>")

    async with loopback.serve([web.post(VOICE_PATH, offer)]) as url:
        call = await rig.call(public_url=url)
    assert (failure(call), "WebSocket upgrades" in call.message) == ("stream", True)


@pytest.mark.parametrize(("token", "said"), [("another", "refused its signature"), ("", "Set TW")])
async def test_wrong_or_missing_token_fails_the_webhook(rig, token, said):
    call = await rig.call(auth_token=token)
    assert (failure(call), said in call.message) == ("webhook", True)


async def test_real_caller_gets_the_last_place_and_a_full_node_takes_no_test_call(rig):
    rig.node.runtime.admission._max_calls = 1
    await rig.change(idle_after_seconds=600)
    testing = asyncio.create_task(rig.call())
    await until(lambda: rig.node.calls.carried())
    real = await rig.parts.twilio.call()
    await real.wait_answers(1)
    assert (await testing).result == "passed"
    refused = await rig.call()
    assert (refused.result, "its most calls" in refused.message) == ("skipped", True)


async def test_operator_can_end_it_but_not_transfer_it(rig):
    await rig.change(transfer_number="+12025550199")

    def give_orders(step):
        for runner in rig.node.calls.carried() if step.name == "greeting" else ():
            runner.handle(events.Order.TRANSFER)
            runner.handle(events.Order.END)

    call = await rig.call(give_orders)
    assert (call.result, call.message) == ("skipped", "An operator ended the test call.")
    assert await off_loop(models.Moment.objects.filter(kind="ignored", detail="transfer").exists)


@pytest.mark.parametrize("how", ["closes", "goes silent"])
async def test_broken_stream_is_not_rescued_and_twilio_is_not_asked(rig, http, how):
    phone = await rig.phone(http)
    token = token_in((await phone.ring())[1])
    headers = signatures.headers(rig.account, STREAM_PATH, rig.sid)
    socket = await http.ws_connect(rig.account.stream_url, headers=headers)
    start = {"streamSid": "MZ1", "callSid": rig.sid, "customParameters": {"token": token}}
    await socket.send_json({"event": "start", "start": start})
    await asyncio.sleep(2)
    assert await off_loop(CallState.objects.filter(sid=rig.sid).exists)
    assert await off_loop(leases.read, "another node", 0, time.time()) == {}
    if how == "closes":
        await socket.close()
    await until(lambda: not rig.node.calls, 30)
    await socket.close()


async def test_node_closes_a_test_call_that_goes_on_too_long(rig, http, monkeypatch):
    monkeypatch.setattr(sandbox, "LONGEST_SECONDS", 3)
    phone = await rig.phone(http)
    async with phone.stream(token_in((await phone.ring())[1])) as line:
        await until(lambda: not line.is_open, 10)
    assert line.close_code == 4003


async def test_it_is_never_resumed_or_dialled(rig, http):
    await (await rig.phone(http)).ring()
    headers = signatures.headers(rig.account, RESUME_PATH, rig.sid)
    for query in ("", "?stream=1-1", "?dial=12025550199"):
        url = rig.node.url + RESUME_PATH + query
        async with http.post(url, data={"CallSid": rig.sid}, headers=headers) as response:
            assert await response.text() == "<Response><Hangup/></Response>"


async def test_only_a_fresh_signature_for_this_call_and_path_is_accepted(rig, http):
    await rig.phone(http)
    url, form = rig.node.url + VOICE_PATH, {"CallSid": rig.sid}
    good = signatures.headers(rig.account, VOICE_PATH, rig.sid)

    async def status(headers, data=form):
        async with http.post(url, data=data, headers=headers) as response:
            return response.status

    twilios = {"X-Twilio-Signature": RequestValidator(AUTH_TOKEN).compute_signature(url, form)}
    another_path = signatures.headers(rig.account, STREAM_PATH, rig.sid)
    for headers in ({}, {signatures.HEADER: "a:b:c"}, twilios, another_path):
        assert await status(headers) == 403
    for sid in (sandbox.new_sid(1), "CA" + "1" * 32):
        assert await status(good, {"CallSid": sid}) == 403
    assert await status(good) == 200
    await asyncio.sleep(signatures.LIFE_SECONDS + 2)
    assert await status(good) == 403


async def test_stream_needs_the_signature_of_its_own_test_call(rig, http):
    phone = await rig.phone(http)
    token = token_in((await phone.ring())[1])
    url = rig.account.stream_url
    with pytest.raises(aiohttp.WSServerHandshakeError):
        await http.ws_connect(url, headers={signatures.HEADER: "a:b:c"})
    twilios = {"X-Twilio-Signature": RequestValidator(AUTH_TOKEN).compute_signature(url, {})}
    for headers in (twilios, signatures.headers(rig.account, STREAM_PATH, sandbox.new_sid(1))):
        async with http.ws_connect(url, headers=headers) as socket:
            start = {"streamSid": "MZ1", "callSid": rig.sid, "customParameters": {"token": token}}
            await socket.send_json({"event": "start", "start": start})
            assert (await socket.receive()).data == 4003
