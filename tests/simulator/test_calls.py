"""Both stand-ins together, through a minimal relay."""

import asyncio

import pytest

from simulator import Answer, Realtime, Twilio
from tests.simulator.provider.openai_types import assert_server_event
from tests.simulator.relay import ACCOUNT, KEY, TOKEN, Relay


@pytest.fixture
async def world():
    async with (
        Realtime(KEY, default_answer=Answer(0.2)) as realtime,
        Relay(realtime.url) as relay,
        Twilio(ACCOUNT, TOKEN, relay.url) as twilio,
    ):
        yield realtime, twilio


async def test_caller_hears_each_answer_byte_for_byte_across_a_lost_session(world):
    realtime, twilio = world
    call = await twilio.call()
    await call.wait_quiet(for_seconds=0)
    first = await realtime.session_for(call)
    await first.close()
    second = await realtime.session_for(call)
    speech = await call.say(0.1)
    await call.wait_quiet(for_seconds=0.1)
    await call.hang_up()

    assert second is not first
    assert speech in second.audio
    assert call.heard == first.answers[0].audio + second.answers[0].audio
    assert [(h.serial, h.ms) for h in call.answers_heard] == [
        (answer.serial, 200) for answer in realtime.answers
    ]
    assert call.errors == first.errors == second.errors == []
    for event in first.sent + second.sent:
        assert_server_event(event)


async def test_barge_in_leaves_part_of_an_answer_heard(world):
    realtime, twilio = world
    realtime.script(Answer(30))
    call = await twilio.call()
    await call.wait_answers(1)
    await call.say(0.1)
    cut, _ = await call.wait_answers(2)

    assert 0 < cut.ms < 30_000
    assert abs(cut.ms - call.clears[0].offset / 8) <= 20
    assert realtime.answers[0].audio.startswith(call.heard[: call.clears[0].offset])


async def test_each_call_is_paired_with_its_own_session(world):
    realtime, twilio = world
    calls = await asyncio.gather(*(twilio.call() for _ in range(5)))
    sessions = [await realtime.session_for(call) for call in calls]

    assert len(set(sessions)) == 5
    for call, session in zip(calls, sessions, strict=True):
        assert (await call.wait_answers(1))[0].serial == session.answers[0].serial
