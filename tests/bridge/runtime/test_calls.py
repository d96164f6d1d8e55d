"""Whole calls, between the simulated Twilio and the simulated provider."""

import asyncio
import gc
from dataclasses import replace

import psutil
import pytest

from bridge.agents import clips
from bridge.call import caller_leg
from bridge.call.call import Call
from bridge.realtime.socket import RealtimeSocket
from bridge.records import CallRecord, ResetRecord, TurnRecord
from bridge.runtime.call_runner import CallRunner
from simulator import Answer, until
from simulator.demo.call_plan import Plan
from simulator.demo.caller import Caller
from tests.bridge.call.rig import PROFILE

PROMPTS = clips.audio("en")


def context_of(session):
    [created] = session.received_of("conversation.item.create")
    return created["item"]["content"][0]["text"]


async def test_audio_passes_through_untouched(bridge):
    bridge.realtime.script_transcripts("A table for two.")
    call, session = await bridge.greeted_call()
    spoken = await call.say()
    await call.wait_answers(2)
    await call.wait_quiet()
    await call.hang_up()

    assert spoken in session.audio
    assert call.heard == b"".join(answer.audio for answer in session.answers)
    assert len(session.received_of("response.create")) == 1
    assert call.errors == session.errors == []
    assert await bridge.ending(call) == ("completed", "")
    turns = sorted(bridge.latest(TurnRecord, call), key=lambda turn: turn.number)
    assert [turn.speaker for turn in turns] == ["agent", "caller", "agent"]
    assert turns[1].text == "A table for two."
    await until(lambda: session.closed)
    used = [event["response"]["usage"] for event in session.sent_of("response.done")]
    [record] = bridge.latest(CallRecord, call)
    assert record.input_tokens == sum(usage["input_tokens"] for usage in used) > 0
    assert record.output_tokens == sum(usage["output_tokens"] for usage in used) > 0
    assert record.transcription_seconds > 0


async def test_agent_is_chosen_by_the_number_called(bridge):
    bridge.profiles["+81312345678"] = replace(PROFILE, name="Tokyo", language="ja", voice="cedar")
    call, session = await bridge.greeted_call(to="+81312345678")
    audio = session.received_of("session.update")[0]["session"]["audio"]
    assert audio["output"]["voice"] == "cedar"
    assert audio["input"]["transcription"]["languages"] == ["ja"]
    other, _ = await bridge.greeted_call(to="+12025550100")
    names = [bridge.latest(CallRecord, each)[0].agent_name for each in (call, other)]
    assert names == ["Tokyo", "Bookings"]


async def test_number_that_no_agent_answers(bridge):
    bridge.profiles.clear()
    call = await bridge.twilio.call()
    await call.wait_ended()
    assert call.said == [clips.wording("en").goodbye]
    assert await bridge.ending(call) == ("lost", "no_agent")


async def test_barge_in_clears_and_truncates_at_what_was_heard(bridge):
    bridge.realtime.script(Answer(10))
    call = await bridge.twilio.call()
    await until(lambda: call.answers_heard and call.answers_heard[0].ms > 1000)
    session = await bridge.realtime.session_for(call)
    await call.say()
    await call.wait_answers(2)
    [truncate] = session.received_of("conversation.item.truncate")
    assert truncate["audio_end_ms"] == pytest.approx(call.answers_heard[0].ms, abs=250)
    assert len(call.clears) == 1
    assert session.errors == session.received_of("response.cancel") == []


@pytest.mark.parametrize("fault", [1000, 1001, 1011, "abort", "expire", "freeze"])
async def test_lost_session_is_replaced_with_its_context(bridge, fault):
    bridge.realtime.transcribe_seconds = 0
    bridge.realtime.script_transcripts("Friday at seven.")
    call, first = await bridge.greeted_call()
    await call.say()
    await call.wait_answers(2)
    await call.wait_quiet()
    if isinstance(fault, int):
        await first.close(fault)
    elif fault == "expire":
        await first.expire()
    else:
        getattr(first, fault)()
    second = await bridge.realtime.session_for(call)
    await call.say()
    await call.wait_answers(3)

    causes = {"abort": "connection_lost", "expire": "session_expired", "freeze": "frozen"}
    assert bridge.outages(call) == [("model", causes.get(fault, f"close_{fault}"), "recovered")]
    assert 'Caller: "Friday at seven."' in context_of(second)
    assert len(second.answers) == 1
    assert second.errors == call.errors == []


async def test_one_broken_call_does_not_touch_another(bridge):
    (broken, session), (healthy, other) = await asyncio.gather(
        bridge.greeted_call(), bridge.greeted_call()
    )
    session.abort()
    spoken = await healthy.say()
    await healthy.wait_answers(2)
    assert bridge.outages(healthy) == []
    assert [each for each in bridge.realtime.sessions if spoken in each.audio] == [other]
    assert len(broken.answers_heard) == 1


@pytest.mark.parametrize("spares", [0])
async def test_session_is_reset_before_it_expires(bridge):
    bridge.realtime.lifetime_seconds = 5
    call, first = await bridge.greeted_call()
    bridge.realtime.lifetime_seconds = 3600
    await until(lambda: first.closed)
    second = await bridge.realtime.session_for(call)
    assert "The caller is booking a table." in context_of(second)
    await call.say()
    await call.wait_answers(2)
    assert first.errors == second.errors == []
    assert [reset.done for reset in bridge.latest(ResetRecord, call)] == [True]
    assert bridge.outages(call) == []
    assert PROMPTS.apology not in call.heard


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [("key", "invalid_api_key"), ("quota", "insufficient_quota"), (403, "http_403")],
)
@pytest.mark.parametrize("spares", [0])
async def test_fatal_refusal_is_told_and_transferred(bridge, refusal, cause):
    bridge.profiles["*"] = replace(PROFILE, transfer_number="+12025550199")
    if refusal == 403:  # A 403 may be a stray, so it is retried for as long as the agent allows.
        bridge.change_agent(retry_for_seconds=0.5)
    bridge.realtime.refuse(refusal)
    call = await bridge.twilio.call()
    await call.wait_ended()
    assert (call.heard, call.said, call.dialled) == (PROMPTS.transfer, [], ["+12025550199"])
    assert await bridge.ending(call) == ("lost", cause)
    assert "sk-test" not in str(bridge.records)


async def test_transfer_that_would_ring_back_into_us_is_not_made(bridge):
    bridge.profiles["*"] = replace(PROFILE, transfer_number="+12025550100")
    bridge.realtime.on_update = "error"
    call = await bridge.twilio.call(to="+12025550100")
    await call.wait_ended()
    assert (call.heard, call.dialled) == (PROMPTS.goodbye, [])
    assert await bridge.ending(call) == ("lost", "configuration_refused")


async def test_bug_in_the_core_ends_the_call_with_a_message(bridge, monkeypatch):
    call, session = await bridge.greeted_call()
    monkeypatch.setattr(Call, "on_session", lambda *_: 1 / 0)
    await call.say()
    await call.wait_ended()
    assert call.said == [clips.wording("en").goodbye]
    assert await bridge.ending(call) == ("lost", "internal_error")
    await until(lambda: session.closed)


@pytest.mark.parametrize("spares", [0])
@pytest.mark.model_time
@pytest.mark.slow
async def test_hang_ups_leave_nothing_behind(bridge, monkeypatch):
    """200 calls end by `stop`, close or abort, during connecting, playback, backoff or a tool."""
    monkeypatch.setattr(caller_leg, "PROVISIONAL_SECONDS", 1)
    descriptors = psutil.Process().num_fds()
    before = len(asyncio.all_tasks())
    bridge.realtime.connect_seconds, bridge.restaurant.delay_seconds = 0.3, 2
    bridge.realtime.default_answer = Answer(0.5, tool="book_table", arguments={"people": 2})

    async def call_for(seconds):
        call = await bridge.twilio.call()
        await asyncio.sleep(seconds)
        if round(seconds * 20) % 3 == 0:
            call.abort_stream()
        await call.hang_up()

    for wave in range(8):
        bridge.twilio.sends_stop = bool(wave % 2)
        bridge.realtime.refuse(503, times=30 * (wave % 4 == 3))
        await asyncio.gather(*(call_for(number / 20) for number in range(25)))
    assert bridge.restaurant.requests
    # After the refusals, the pool has a probe's socket until the provider has proved itself.
    bridge.realtime.accept()
    [route] = bridge.pool.routes(PROFILE.model)
    await until(lambda: route.health.failure is None and not route.spares)
    await until(lambda: not bridge.calls and not bridge.realtime.open_sessions)
    await until(lambda: len(asyncio.all_tasks()) <= before)
    await until(lambda: psutil.Process().num_fds() <= descriptors + 4)  # Postgres connections
    assert alive(CallRunner | Call | RealtimeSocket) == 0


@pytest.mark.parametrize("spares", [0])
async def test_old_sessions_are_let_go_while_the_call_goes_on(bridge):
    call, session = await bridge.greeted_call()
    for _ in range(3):
        session.abort()
        session = await bridge.realtime.session_for(call)
    await until(lambda: alive(RealtimeSocket) == 1)


@pytest.mark.parametrize("spares", [0])
async def test_ended_call_frees_its_audio_and_digits_at_once(bridge, held):
    call, session = await bridge.greeted_call()
    for digit in "1234":
        call.press(digit)
    await session.close(1011)
    await bridge.realtime.session_for(call)
    assert held() == {"ReplayBuffer", "DigitMasker", "RealtimeSocket"}
    await call.hang_up()
    await until(lambda: not bridge.calls)
    await until(lambda: not held())


def alive(kind):
    gc.collect()
    return sum(issubclass(type(thing), kind) for thing in gc.get_objects())


@pytest.mark.parametrize(
    "fault", ["none", "close", "abort", "freeze", "mute", "expire", "stream", "silence"]
)
async def test_demo_caller_goes_on_after_each_fault(bridge, fault):
    bridge.change_agent(reply_within_seconds=3)
    plan = Plan(seconds=3, fault=fault, at_seconds=1)
    report = await Caller(await bridge.twilio.call(), bridge.realtime, plan).converse()
    assert (report.went_on, report.notes) == (True, [])
