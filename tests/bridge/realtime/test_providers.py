"""Spare sessions, the fallback, and providers that are down."""

import asyncio

import pytest

from bridge.agents import clips
from bridge.call.model import provider_health
from bridge.realtime import pool, spare
from bridge.records import ResetRecord
from simulator import until
from tests.bridge.call.rig import PROFILE

PROMPTS = clips.audio("en")


@pytest.fixture
def quickly_down(monkeypatch):
    monkeypatch.setattr(provider_health, "DOWN_AFTER_SECONDS", 0.5)
    monkeypatch.setattr(provider_health, "FAILING_PROBE_SECONDS", 0.2)
    monkeypatch.setattr(provider_health, "DOWN_PROBE_SECONDS", 0.5)


async def test_greeting_and_recovery_need_no_new_connection(bridge):
    bridge.realtime.refuse(503)
    call, session = await bridge.greeted_call()
    await session.close(1011)
    await call.say()
    await call.wait_answers(2)
    assert len(bridge.realtime.sessions) == 2
    assert bridge.outages(call) == [("model", "close_1011", "recovered")]


async def test_call_takes_a_spare_that_is_still_connecting(bridge):
    realtime = bridge.realtime
    realtime.connect_seconds = 3
    for session in realtime.open_sessions:
        session.abort()
    await until(lambda: realtime.attempts == 4)
    realtime.refuse(503)
    call, _ = await bridge.greeted_call()
    assert bridge.outages(call) == []


async def test_spares_are_replaced_when_taken_closed_frozen_or_old(bridge, monkeypatch):
    monkeypatch.setattr(spare, "FROZEN_SECONDS", 1.5)
    realtime = bridge.realtime
    _, in_use = await bridge.greeted_call()
    await until(lambda: len(realtime.open_sessions) == 3)
    closed, frozen = (session for session in realtime.open_sessions if session is not in_use)
    await asyncio.sleep(1.5)  # until each has answered a ping
    realtime.lifetime_seconds = 4
    await closed.close(1000)
    frozen.freeze()
    await until(lambda: frozen.closed and len(realtime.sessions) >= 6)
    assert not any(session.sent_of("error") for session in realtime.sessions), "one expired"
    assert bridge.conditions() == []


async def test_provider_drops_every_socket_at_once(bridge):
    call, _ = await bridge.greeted_call()
    await bridge.spares_ready(2)
    for session in bridge.realtime.open_sessions:
        session.abort()
    await call.say()
    await call.wait_answers(2)
    assert bridge.outages(call) == [("model", "connection_lost", "recovered")]


@pytest.mark.parametrize(("spares", "has_fallback"), [(0, True)])
@pytest.mark.parametrize("refusal", ["quota", 503])
async def test_call_moves_to_the_fallback_with_its_context(bridge, refusal):
    call, session = await bridge.greeted_call()
    bridge.realtime.refuse(refusal)
    await session.close(1011)
    moved = await bridge.fallback.session_for(call)
    assert moved.config["model"] == "gpt-realtime-1.5"
    assert moved.config["audio"]["input"]["transcription"]["model"] == "whisper-1"
    assert "already in progress" in str(moved.items)
    assert bridge.outages(call) == [("model", "close_1011", "recovered")]


@pytest.mark.parametrize("spares", [2, 0])
async def test_service_stops_while_the_provider_is_down_and_returns_by_itself(bridge, quickly_down):
    bridge.realtime.refuse("key")
    for session in bridge.realtime.open_sessions:
        session.abort()
    first = await bridge.twilio.call()
    await until(lambda: "invalid api key" in down(bridge))
    turned_away = await bridge.twilio.call()
    await asyncio.gather(first.wait_ended(), turned_away.wait_ended())
    assert turned_away.heard == PROMPTS.goodbye
    assert await bridge.ending(turned_away) == ("lost", "provider_down")

    bridge.realtime.accept()
    await until(lambda: not bridge.conditions())
    await bridge.greeted_call()


async def test_one_agents_mistyped_model_does_not_affect_other_agents(bridge, quickly_down):
    good = bridge.profiles["+12025550100"] = bridge.profiles["*"]
    bridge.change_agent(name="Mistyped", model="gpt-realtime-typo")
    await until(lambda: "(gpt-realtime-typo): model not found" in down(bridge))
    assert good.model not in str(bridge.conditions())
    call, _ = await bridge.greeted_call(to="+12025550100")
    assert bridge.outages(call) == []
    assert conditions(bridge) == {("refused", "Mistyped"), ("all_down", "Mistyped")}


def down(bridge):
    return " ".join(each.detail for each in bridge.conditions() if each.kind == "all_down")


def conditions(bridge):
    return {(each.kind, each.agent_name) for each in bridge.conditions()}


@pytest.mark.parametrize("has_fallback", [True])
async def test_node_reports_which_providers_are_down(bridge, quickly_down):
    for provider, kind in [(bridge.realtime, "first_down"), (bridge.fallback, "all_down")]:
        provider.refuse(503)
        for session in provider.open_sessions:
            session.abort()
        await until(lambda kind=kind: conditions(bridge) == {(kind, PROFILE.name)})
    bridge.realtime.accept()
    await until(lambda: conditions(bridge) == {("fallback_down", PROFILE.name)})
    bridge.fallback.accept()
    await until(lambda: not conditions(bridge))


@pytest.mark.parametrize("how", ["error", "pcm"])
async def test_refused_configuration_is_reported_until_a_probe_passes(bridge, monkeypatch, how):
    monkeypatch.setattr(pool, "REFUSAL_PROBE_SECONDS", 0.5)
    bridge.realtime.on_update = how
    call = await bridge.twilio.call()
    assert await bridge.ending(call) == ("lost", "configuration_refused")
    assert conditions(bridge) == {("refused", PROFILE.name)}
    bridge.realtime.on_update = "apply"
    await until(lambda: not conditions(bridge))


@pytest.mark.parametrize("spares", [0])
async def test_postponed_reset_is_overdue_from_when_it_was_first_due(bridge):
    bridge.change_agent(reset_after_seconds=2)
    call, _ = await bridge.greeted_call()
    bridge.realtime.refuse(503)
    await until(lambda: any(not reset.done for reset in bridge.latest(ResetRecord, call)))
    [late] = bridge.conditions()
    assert (late.kind, late.detail) == ("overdue", call.sid)
    bridge.realtime.accept()
    await until(lambda: not conditions(bridge), 20)


@pytest.mark.parametrize(("spares", "has_fallback"), [(4, True)])
@pytest.mark.parametrize("clean", [True, False])
async def test_spares_that_die_with_the_calls_send_nobody_to_the_fallback(
    bridge, clean, monkeypatch
):
    realtime, failures = bridge.realtime, []
    pairs = await asyncio.gather(*(bridge.greeted_call() for _ in range(4)))
    await until(lambda: len(realtime.open_sessions) == 8)
    await asyncio.sleep(1)
    monkeypatch.setattr(provider_health.ProviderHealth, "failed", lambda *why: failures.append(why))
    realtime.connect_seconds = 1
    # The calls' sessions go first, so that each call is offered a spare that is about to die.
    dropped = sorted(realtime.open_sessions, key=lambda each: not each.received)
    if clean:
        await asyncio.gather(*(session.close(1012) for session in dropped))
    else:
        for session in dropped:
            session.abort()
    await asyncio.sleep(3)
    for call, _ in pairs:
        assert [result for *_, result in bridge.outages(call)] == ["recovered"]
    assert not any(session.received for session in bridge.fallback.sessions)
    assert failures == []
