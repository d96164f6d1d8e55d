"""The demo's cycle, its control endpoint and its process."""

import asyncio
import io
import itertools
import os
import re
import socket
import sys
import wave
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command

from simulator import Answer, Realtime, Restaurant, Twilio, loopback, until
from simulator.demo import call_plan as plans
from simulator.demo import caller, control
from simulator.demo.call_plan import Plan
from simulator.demo.client import SimulationError, place_calls
from simulator.demo.traffic import schedule
from steadyline.management.commands import simulate
from tests.simulator.phone.rest_client import calls_at
from tests.simulator.provider.client import LOUD
from tests.simulator.relay import ACCOUNT, KEY, TOKEN, Relay

SPEECH = LOUD * 100


def test_cycle_spreads_its_faults_evenly_and_repeats():
    phases, calls = zip(*itertools.islice(schedule(), 600), strict=True)
    broken = [n for n, plan in enumerate(calls) if plan.fault in ("close", "abort")]
    first, second, rest = broken[:7], broken[7:22], broken[22:]

    assert {b - a for a, b in itertools.pairwise(first)} == {6, 7}
    assert second == list(range(181, 210, 2))
    assert rest == [n + 300 for n in first + second]
    assert [plan.seconds for plan in calls[:20]] == [14] * 19 + [45]
    assert {plan.fault for plan in calls} == {"none", "close", "abort", "transfer"}
    transferred = {n: plan.caller for n, plan in enumerate(calls) if plan.fault == "transfer"}
    assert transferred == {0: "+14155550100", 300: "+14155550101"}
    failing = [n for n, phase in enumerate(phases) if phase.booking_status == 500]
    assert failing == [*range(20, 40), *range(320, 340)]


@pytest.mark.parametrize(
    "fields",
    [
        {"seconds": 0},
        {"seconds": float("nan")},
        {"fault": "flood"},
        {"fault": "close", "seconds": 3},
    ],
)
def test_impossible_plan_is_refused(fields):
    with pytest.raises(ValueError, match=r"fault|seconds"):
        Plan(**fields)


class Demo:
    async def place(self, fault, path=None, token=TOKEN, seconds=1):
        plan = Plan(seconds, fault, 0.3, SPEECH)
        [report] = await place_calls(self.url, token, plan, [path], lambda *_: None)
        return report


@pytest.fixture
async def demo(monkeypatch):
    monkeypatch.setattr(caller, "PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(caller, "REPEAT_SECONDS", 1)
    demo = Demo()
    async with (
        Realtime(KEY, default_answer=Answer(0.2)) as demo.realtime,
        Relay(demo.realtime.url) as demo.relay,
        Twilio(ACCOUNT, TOKEN, demo.relay.url) as twilio,
        loopback.serve([control.Control(twilio, demo.realtime, Restaurant()).route()]) as demo.url,
    ):
        yield demo


async def test_calls_go_on_after_faults_that_the_relay_mends(demo, tmp_path):
    faults = ["none", "close", "abort", "expire", "stream"]
    reports = await asyncio.gather(*(demo.place(f, tmp_path / f"{f}.wav") for f in faults))

    assert [(r.fault, r.went_on, r.notes) for r in reports] == [(f, True, []) for f in faults]
    assert len(demo.realtime.sessions) == 9
    assert any(SPEECH in session.audio for session in demo.realtime.sessions)
    with wave.open(str(tmp_path / "close.wav")) as wav:
        assert wav.getnframes() >= 7999
        assert any(wav.readframes(wav.getnframes()))


@pytest.mark.model_time
async def test_calls_fail_after_faults_that_it_does_not(demo, monkeypatch):
    monkeypatch.setattr(plans, "PATIENCE_SECONDS", 0.5)
    demo.relay.recovers = False
    demo.realtime.default_answer = Answer(5)
    faults = ["close", "stream", "freeze", "mute", "silence"]
    reports = await asyncio.gather(*(demo.place(fault) for fault in faults))

    assert [report.went_on for report in reports] == [False] * 5
    assert len(demo.relay.statuses) == 5


async def run_command(monkeypatch, url, *arguments):
    config = SimpleNamespace(simulator_url=url, twilio_auth_token=TOKEN, public_url="http://demo")
    monkeypatch.setattr(simulate, "settings", SimpleNamespace(CONFIG=config))
    output = io.StringIO()
    await asyncio.to_thread(call_command, simulate.Command(), *arguments, stdout=output)
    return output.getvalue().splitlines()


async def test_command_prints_a_line_for_each_call(demo, monkeypatch):
    demo.realtime.reply_seconds = 0.3
    lines = await run_command(monkeypatch, demo.url, "--calls=2", "--seconds=1")

    pattern = r"(CA\w{32})  fault: none  answered  longest silence (.*) s  http://demo/calls/\1/"
    assert [float(re.fullmatch(pattern, line)[2]) >= 0.3 for line in lines] == [True, True]


@pytest.mark.slow
async def test_command_calls_as_any_party(demo, monkeypatch):
    await run_command(monkeypatch, demo.url, "--from=client:kiosk", "--seconds=1")
    assert demo.relay.statuses[0]["From"] == "client:kiosk"


async def test_command_fails_without_a_demo_or_an_answer(demo, monkeypatch):
    with pytest.raises(CommandError, match="steadyline demo"):
        await run_command(monkeypatch, "")
    demo.relay.recovers = False
    with pytest.raises(CommandError, match="1 of 1 calls did not go on"):
        await run_command(monkeypatch, demo.url, "--fault=abort", "--at=0")


async def test_wrong_token_and_too_many_calls_are_refused(demo, monkeypatch):
    with pytest.raises(SimulationError, match="token"):
        await demo.place("none", token="wrong")
    monkeypatch.setattr(control, "MAX_CALLS", 0)
    with pytest.raises(SimulationError, match="in progress"):
        await demo.place("none")

    assert demo.realtime.attempts == 0


async def test_caller_hangs_up_when_the_client_leaves(demo):
    placing = asyncio.create_task(demo.place("none", seconds=300))
    await until(lambda: demo.realtime.sessions)
    placing.cancel()

    assert (await until(lambda: demo.relay.statuses))[0]["CallStatus"] == "completed"


@pytest.mark.real_time
@pytest.mark.slow
async def test_process_waits_for_the_bridge_shows_messages_serves_rest_and_hangs_up_on_sigterm():
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"127.0.0.1:{listener.getsockname()[1]}"
    secrets = {"OPENAI_API_KEY": KEY, "TWILIO_ACCOUNT_SID": ACCOUNT, "TWILIO_AUTH_TOKEN": TOKEN}
    async with Relay(f"ws://{origin}/v1/realtime") as relay:
        relay.ready = False
        with listener:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "simulator", "--fd", str(listener.fileno())),
                *("--bridge-url", relay.url),
                env=os.environ | secrets,
                pass_fds=[listener.fileno()],
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
        try:
            await until(lambda: relay.probes, 30)
            body = {"state": "firing", "summary": "Too many\ndrops"}
            await relay.http.post(f"http://{origin}/hooks/oncall", json=body)
            relay.ready = True
            await until(lambda: relay.answered, 30)
            calls = calls_at(f"http://{origin}")
            oldest = (await asyncio.to_thread(calls.list, limit=100))[-1]
            await asyncio.to_thread(oldest.update, status="completed")
            assert (await until(lambda: relay.statuses))[0]["CallSid"] == oldest.sid
            await until(lambda: relay.streams > 1, 30)
        finally:
            process.terminate()
            output, errors = await asyncio.wait_for(process.communicate(), 30)

    assert re.sub(r"\d\d:\d\d:\d\d  ", "", output.decode()).splitlines() == [
        "ON-CALL  firing: Too many drops",
        "DEMO     for 20 s, everything works, but one caller asks for a person and nobody answers "
        "the transfer",
    ]
    assert (process.returncode, errors) == (0, b"")
    assert relay.statuses[1]["CallStatus"] == "completed"
