"""Each reading of what Twilio leaves open, and the faults of a call's stream."""

import asyncio
import base64

import pytest
from aiohttp import web

from simulator import until
from tests.simulator.phone.rest_client import update
from tests.simulator.phone.webhook_server import PUBLIC, connect

AGAIN = connect(action=f"{PUBLIC}/resume")


@pytest.mark.parametrize("reading", ["completed", "in-progress", None])
async def test_action_after_hang_up(server, reading):
    server.replies["/resume"] = [connect()]
    call = await server.call()
    server.twilio.action_after_hang_up = reading
    await call.hang_up()

    assert [form["CallStatus"] for form in server.forms("/resume")] == [reading] * bool(reading)
    assert (call.streams, server.forms("/twilio/status")[0]["CallStatus"]) == (1, "completed")


@pytest.mark.parametrize("handshake", [True, False])
async def test_break_can_strand_the_call_until_an_update(server, handshake):
    server.twilio.action_after_break = False
    if handshake:
        server.replies["/twilio/voice"] = [connect("wss://calls.example.com/elsewhere")]
        server.replies["/elsewhere"] = [404]
    call = await server.twilio.call()
    if not handshake:
        call.abort_stream()
    await until(lambda: call.stranded and "stream-error" in server.stream_events())
    streams = call.streams
    await update(server.twilio, call.sid, twiml=AGAIN)
    await until(lambda: call.streams > streams)

    assert (server.forms("/resume"), call.stranded) == ([], False)


async def test_a_close_is_no_break_and_a_stranded_caller_can_hang_up(server):
    server.twilio.action_after_break = False
    server.replies["/resume"] = [connect()]
    call = await server.call()
    await server.socket.close()
    await until(lambda: call.streams == 2)
    call.abort_stream()
    await until(lambda: call.stranded)
    await call.hang_up()

    assert [form["CallStatus"] for form in server.forms("/resume")] == ["in-progress", "completed"]


async def test_action_after_update_is_requested_and_ignored(server):
    server.twilio.action_after_update = True
    server.replies["/resume"] = ["<Response><Say>Never.</Say><Hangup/></Response>"]
    call = await server.call()
    await update(server.twilio, call.sid, twiml=AGAIN)
    await until(lambda: call.streams == 2 and server.forms("/resume"))
    await call.hang_up()

    assert [form["CallStatus"] for form in server.forms("/resume")] == ["in-progress", "completed"]
    assert call.said == []


@pytest.mark.parametrize("missing", ["sends_stop", "sends_status", "sends_stream_status"])
async def test_each_sign_of_an_ending_can_go_missing(server, missing):
    setattr(server.twilio, missing, False)
    await (await server.call()).hang_up()

    seen = {
        "sends_stop": server.events("stop"),
        "sends_status": server.forms("/twilio/status"),
        "sends_stream_status": server.forms("/events"),
    }
    assert [name for name, messages in seen.items() if not messages] == [missing]


@pytest.mark.parametrize(("reading", "event"), [(True, "stream-error"), (False, "stream-stopped")])
async def test_how_our_close_is_reported(server, reading, event):
    server.twilio.reports_our_close_as_error = reading
    call = await server.call()
    await server.socket.close()
    await call.wait_ended()

    assert server.stream_events() == sorted(["stream-started", event])
    assert [loss.code for loss in call.stream_losses] == [31921]


async def test_repeated_webhooks_share_a_token_and_the_second_answer_counts(server):
    server.twilio.repeats_webhooks = True
    server.replies["/twilio/voice"] = [connect(value="first"), connect(value="second")]
    await (await server.call()).hang_up()

    tokens = [
        h["I-Twilio-Idempotency-Token"] for path, _, h in server.requests if path != "/stream"
    ]
    assert [tokens.count(token) for token in set(tokens)] == [2] * 5
    assert [start["customParameters"] for start in server.events("start")] == [{"token": "second"}]


@pytest.mark.parametrize("status", ["completed", "no-answer", "busy", "failed"])
async def test_dial_status(server, status):
    server.twilio.dial_status = status
    server.replies["/twilio/voice"] = ['<Response><Dial action="/d">+15550199</Dial></Response>']
    await server.twilio.call()

    assert [form["DialCallStatus"] for form in server.forms("/d")] == [status]


@pytest.mark.parametrize("ending", ["update", "resume_frames", "abort_stream"])
async def test_half_open_stream_misses_the_close(server, ending):
    server.replies["/resume"] = [connect()]
    call = await server.call()
    call.stop_frames(hears_close=False)
    await server.socket.close()
    await asyncio.sleep(0.2)
    assert (server.forms("/resume"), call.stream_losses, call.ended) == ([], [], False)

    if ending == "update":
        await update(server.twilio, call.sid, twiml=AGAIN)
    else:
        getattr(call, ending)()
    await until(lambda: call.streams == 2)
    assert len(server.forms("/resume")) == len(call.stream_losses) == (ending != "update")


@pytest.mark.parametrize("hears_close", [True, False])
async def test_only_a_half_open_stream_leaves_a_close_unanswered(server, hears_close):
    codes = []

    async def close_when_told(request):
        socket = web.WebSocketResponse(timeout=10 if hears_close else 0.3)
        await socket.prepare(request)
        async for message in socket:
            if message.json()["event"] == "dtmf":
                await socket.close()
        codes.append(socket.close_code)
        return socket

    server.stream = close_when_told
    async with server.serve() as server.twilio.connect_url:
        call = await server.twilio.call()
        call.stop_frames(hears_close=hears_close)
        call.press("1")
        assert await until(lambda: codes) == [1000 if hears_close else 1006]
        await call.hang_up()


async def test_stopped_stream_goes_to_action(server):
    server.replies["/resume"] = [connect()]
    call = await server.call()
    call.stop_stream()
    await until(lambda: call.streams == 2 and "stream-stopped" in server.stream_events())

    assert (len(server.events("stop")), call.stream_losses) == (1, [])
    assert server.forms("/resume")[0]["CallStatus"] == "in-progress"
    assert call.started_at < call.stream_started_at[0] < call.stream_started_at[1]
    assert call.stream_urls == [server.twilio.connect_url] * 2


async def test_suppressed_silence_sends_only_speech_and_marks(server):
    call = await server.call()
    call.suppress_silence = True
    call.press("1")
    await until(lambda: server.events("dtmf"))
    before = len(server.events("media"))
    speech = await call.say(0.1)
    await server.play(b"a" * 800, "m")
    await until(lambda: server.events("mark"))

    frames = server.events("media")[before:]
    assert b"".join(base64.b64decode(frame["payload"]) for frame in frames) == speech
