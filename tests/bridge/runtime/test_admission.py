"""New calls whose webhook or stream reaches a node that cannot take them."""

from contextlib import asynccontextmanager

import pytest

from bridge.agents import clips
from bridge.runtime.admission import Mode
from simulator import until
from tests.bridge.runtime.test_rescue import running

STAFF = "+12025550199"


@pytest.fixture
def nodes():
    return 2


@asynccontextmanager
async def first_node_full(bridge, redis_url, second_takes=30):
    """Has the nodes exchange announcements, and fills the first with its one allowed call."""
    for node, max_calls in zip(bridge.nodes, (1, second_takes), strict=True):
        node.runtime.admission._max_calls = max_calls
    bridge.twilio.nodes = [bridge.url]
    await bridge.greeted_call()
    async with running(*(node.exchange_announcements(redis_url) for node in bridge.nodes)):
        await until(lambda: all(node.runtime.peers.readiness() for node in bridge.nodes))
        yield


def send_streams(bridge, monkeypatch, full_node_gets):
    """Has the balancer turn to the second node once the first has had this many streams."""
    router, seen = bridge.router, []
    admit = router.admit

    async def counting(*arguments):
        seen.append(None)
        if len(seen) >= full_node_gets:
            bridge.twilio.nodes = [bridge.nodes[1].url]
        return await admit(*arguments)

    monkeypatch.setattr(router, "admit", counting)


@pytest.mark.parametrize("full_node_gets", [1, 3])
@pytest.mark.real_time
async def test_full_node_passes_a_new_call_on_to_one_with_room(
    bridge, services, monkeypatch, full_node_gets
):
    async with first_node_full(bridge, services["REDIS_URL"]):
        send_streams(bridge, monkeypatch, full_node_gets)
        call = await bridge.twilio.call()
        await until(lambda: call.answers_heard or call.ended)
        assert [len(node.calls.carried()) for node in bridge.nodes] == [1, 1]
        assert clips.audio("en").apology not in call.heard
        await call.hang_up()
        assert (await bridge.ending(call), bridge.outages(call)) == (("completed", ""), [])


@pytest.mark.parametrize(("second_takes", "streams"), [(30, 4), (0, 0)])
@pytest.mark.real_time
async def test_caller_is_transferred_if_no_node_with_room_gets_the_stream(
    bridge, services, second_takes, streams
):
    bridge.change_agent(transfer_number=STAFF)
    async with first_node_full(bridge, services["REDIS_URL"], second_takes):
        call = await bridge.twilio.call()
        await call.wait_ended()
    assert (call.dialled, call.streams) == ([STAFF], streams)
    assert await bridge.ending(call) == ("lost", "node_full")


@pytest.mark.real_time
async def test_full_node_still_takes_a_call_that_has_begun(bridge, services):
    async with first_node_full(bridge, services["REDIS_URL"]):
        bridge.twilio.nodes = [bridge.nodes[1].url]
        call, _ = await bridge.greeted_call()
        bridge.twilio.nodes = [bridge.url]
        call.abort_stream()
        await until(lambda: len(bridge.calls.carried()) == 2)
        assert call.streams == 2


async def test_call_is_diverted_though_the_node_that_answered_knew_no_agents(bridge, monkeypatch):
    bridge.change_agent(diverts_calls=True, transfer_number=STAFF)
    bridge.runtime.admission.mode, bridge.twilio.nodes = Mode.STARTING, [bridge.url]
    bridge.twilio.checks_readiness = False
    send_streams(bridge, monkeypatch, 1)
    call = await bridge.twilio.call()
    await until(lambda: call.answers_heard or call.ended)
    assert (call.dialled, call.said, call.answers_heard) == ([STAFF], [], [])
    assert await bridge.ending(call) == ("transferred", "diverted")
