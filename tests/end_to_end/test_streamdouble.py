"""A call held by streamdouble, somebody else's reading of Twilio's protocol."""

import asyncio
import json
import re
from contextlib import suppress
from importlib.resources import files

import pytest
import yaml
from aiohttp import web

from simulator import Answer, Network, loopback, ulaw, until
from tests.programs import need

SPEECH = (files("simulator") / "audio/name.ulaw").read_bytes()
STEPS = [
    {"wait_for": "audio"},
    {"wait": 1},
    {"say": "speech.wav"},  # over the greeting
    {"expect": "clear"},
    {"wait": 3},
    {"dtmf": "5"},
    {"say": "speech.wav"},
    {"wait": 12},  # The session is lost here.
    {"say": "speech.wav"},
    {"wait": 3},
]


def shim(twilio, url, sids):
    """Does what streamdouble leaves out: the voice webhook, the signature and the stream's token.
    Every other message passes as it is."""

    async def pass_on(source, sink):
        with suppress(ConnectionError):
            async for message in source:
                await sink.send_frame(message.data.encode(), message.type)
        await sink.close()

    async def handle(request):
        await (caller := web.WebSocketResponse()).prepare(request)
        connected, start = await caller.receive_str(), await caller.receive_json()
        sids.append(start["start"]["callSid"])
        form = {"CallSid": sids[0], "From": "+12025550123", "To": "+12025550100"}
        twiml = (await twilio.fetch(f"{url}/twilio/voice", form)).body.decode()
        parameters = re.findall(r'<Parameter name="(.+?)" value="(.*?)"', twiml)
        start["start"]["customParameters"] = dict(parameters)
        node = await twilio.upgrade(re.search(r'<Stream [^>]*url="(.+?)"', twiml)[1])
        await node.send_str(connected)
        await node.send_json(start)
        await asyncio.gather(pass_on(caller, node), pass_on(node, caller))
        return caller

    return loopback.serve([web.get("/", handle)])


@pytest.mark.parametrize("server", ["daphne", "uvicorn"])
async def test_call_with_jitter_and_loss_draws_no_objection(twilio, product, realtime, tmp_path):
    async def lose_the_session():
        await until(lambda: len(realtime.answers) == 3, 40)
        await asyncio.sleep(1.5)
        realtime.configure_seconds = 1.5  # long enough for hold music and the apology
        await next(each for each in realtime.sessions if each.answers).close(1011)

    ulaw.write_wav(tmp_path / "speech.wav", SPEECH)
    (tmp_path / "call.yaml").write_text(yaml.dump({"name": "A call", "steps": STEPS}))
    realtime.script(Answer(10))
    # Its own --latency delays each frame after the last, which slows the caller's speech down.
    async with shim(twilio, product.url, sids := []) as origin, Network(origin) as network:
        judge = await asyncio.create_subprocess_exec(
            *(need("streamdouble"), "scenario", "call.yaml", network.url.replace("http", "ws")),
            *("--packet-loss=0.05", "--jitter=30", "--chaos-seed=7", "--json"),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
        )
        losing = asyncio.create_task(lose_the_session())
        try:
            output, _ = await asyncio.wait_for(judge.communicate(), 90)
        finally:
            losing.cancel()
            with suppress(ProcessLookupError):
                judge.kill()
    report = json.loads(output)
    assert (judge.returncode, report["violations"]) == (0, []), report
    assert report["closed_by"] != "agent"
    call = await product.api_until(f"/api/calls/{sids[0]}", lambda call: call["ended_at"])
    assert (call["outcome"], call["bad_messages"]) == ("completed", 0)
    assert [(each["cause"], each["result"]) for each in call["outages"]] == [
        ("close_1011", "recovered")
    ]
    assert len(realtime.answers) == 4
    assert [error for session in realtime.sessions for error in session.errors] == []
