"""The main job, through real processes."""

import asyncio

import pytest

from bridge.agents import clips
from simulator import until

PROMPTS = clips.audio("en")


async def greeted(twilio):
    call = await twilio.call()
    await call.wait_answers(1)
    await call.wait_quiet()
    return call


@pytest.mark.parametrize("server", [pytest.param("daphne", marks=pytest.mark.smoke), "uvicorn"])
async def test_ten_of_twelve_calls_drop_all_go_on_and_on_call_is_paged_once(
    product, twilio, realtime, receiver
):
    calls = await asyncio.gather(*(greeted(twilio) for _ in range(12)))
    sessions = [await realtime.session_for(call) for call in calls[:10]]
    await asyncio.gather(*(session.close(1011) for session in sessions))

    async def goes_on(call):
        await call.say()
        await call.wait_answers(2, 20)
        await call.wait_quiet()
        await call.hang_up()
        assert (len(call.answers_heard), call.errors) == (2, [])

    await asyncio.gather(*map(goes_on, calls))
    health = await product.api_until("/api/health", lambda body: not body["active_calls"])
    assert (health["calls"], health["disconnect_rate"]) == (12, 10 / 12)
    assert health["reconnect_success_rate"] == 1
    assert health["mean_recovery_seconds"] > 0
    assert health["heap_mb"] > 10
    records = [await product.api(f"/api/calls/{call.sid}") for call in calls]
    assert {record["outcome"] for record in records} == {"completed"}
    assert [len(record["outages"]) for record in records] == [1] * 10 + [0] * 2

    await until(lambda: receiver.messages("oncall") and receiver.messages("ops"), 30)
    await asyncio.sleep(11)  # two more evaluations
    [page] = receiver.messages("oncall")
    assert (page["rule"], page["tier"], page["state"]) == ("disconnect_rate", "oncall", "firing")
    [incident] = (await product.api("/api/incidents"))["incidents"]
    assert (incident["id"], incident["tier"]) == (page["incident"], "oncall")
    assert not any(session.errors for session in realtime.sessions)
    assert "Traceback" not in product.output


async def test_slow_provider_brings_hold_music_then_one_apology_then_the_answer(twilio, realtime):
    call = await greeted(twilio)
    heard_before = len(call.heard)
    realtime.connect_seconds = realtime.configure_seconds = 2
    await (await realtime.session_for(call)).close(1011)
    await call.say()
    await call.wait_answers(2, 30)
    await call.wait_quiet()

    music, apology, answer = call.heard[heard_before:].partition(PROMPTS.apology)
    assert len(music) > 4000
    assert PROMPTS.hold.startswith(music)
    assert apology
    assert answer == realtime.answers[-1].audio
    assert len(realtime.answers) == 2
