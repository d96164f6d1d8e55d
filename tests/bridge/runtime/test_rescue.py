"""When a call is rescued from its node, and what that node may still do."""

import asyncio
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import redis

from bridge.call import events
from bridge.call.checkpoint import Checkpoint
from bridge.call.commands import Finish
from bridge.call.profile import Identity
from bridge.ownership import fence, leases, queries
from bridge.ownership.peers import Announcement, Peers
from bridge.ownership.staleness import Staleness
from bridge.ownership.state import SharedState
from bridge.records import CallRecord, OutageRecord, ToolRecord
from bridge.runtime import rescue
from bridge.runtime.decisions import Ticket
from bridge.runtime.rescue import Rescuer
from monitoring.ingest.store import store
from monitoring.repair.dead_nodes import calls_that_are_over
from simulator import until
from tests.bridge.runtime.test_streams import assert_goes_on, away, talked
from tests.records import call_record
from tests.threads import off_loop


@asynccontextmanager
async def running(*jobs):
    tasks = [asyncio.create_task(job) for job in jobs]
    await asyncio.sleep(0)
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def rescuer(node):
    runtime = node.runtime
    watching = Rescuer(runtime.ownership, runtime.control, runtime.peers, calls_that_are_over)
    return watching.run(lambda: True)


def updated(bridge):
    posts = [request for request in bridge.twilio.api_requests if request.method == "POST"]
    return [request.path.rpartition("/")[2].removesuffix(".json") for request in posts]


def left_behind(sid, seconds_ago=0, **fields):
    """Stores a call of a node that no longer runs."""
    state = SharedState(sid, 1, time.time() - seconds_ago, Checkpoint(call=call_record(id=sid)))
    queries.write("gone", [replace(state, **fields)], [])


def seconds_seen(readings):
    """Reads an unchanging value at each of these times. None stands for a reading that fails."""
    staleness, seconds = Staleness(), None
    for now in readings:
        if now is None:
            staleness.read_failed()
        else:
            seconds = staleness.observe({"call": "value"}, now)["call"]
    return seconds


@pytest.mark.parametrize(
    ("readings", "seconds"),
    [
        ([0, 1, 2, 3], 3),
        ([0, 1, 5], 0),
        ([0, 1, *range(5, 11)], 1),
        ([0, 1, None, *range(2, 13)], 0),
        ([0, *range(600, 614)], 3),
    ],
)
def test_silence_counts_only_once_postgres_has_been_healthy_for_a_while(readings, seconds):
    assert seconds_seen(readings) == seconds


def test_one_rescuer_gets_a_call_and_none_once_its_owner_has_renewed_the_lease(db):
    for sid in ("silent", "renewed"):
        left_behind(sid)
    before = leases.read("node", 0, time.time())
    queries.poll("gone", ["renewed"], time.time() + 1)
    assert [(state.sid, state.claimed) for state in leases.claim(before)] == [("silent", True)]
    assert leases.claim(before) == []


async def test_only_calls_that_may_go_on_are_rescued_whatever_their_nodes_clock_says(bridge):
    async def renew_with_a_slow_clock():
        while True:
            await off_loop(queries.poll, "gone", ["slow_clock"], time.time() - 15)
            await asyncio.sleep(0.05)

    await off_loop(left_behind, "slow_clock", 15)
    await off_loop(left_behind, "fast_clock", -15)
    await off_loop(left_behind, "yesterday", 86_400)
    await off_loop(lambda: left_behind("transferred", finish=Finish("+12025550199")))
    await off_loop(left_behind, "spooled")
    await off_loop(store, [call_record(0, 9, id="spooled", outcome="transferred")])
    async with running(renew_with_a_slow_clock(), rescuer(bridge.nodes[0])):
        await until(lambda: updated(bridge))
        await asyncio.sleep(4 * rescue.SCAN_SECONDS)
    assert set(updated(bridge)) == {"fast_clock"}


@pytest.mark.real_time
@pytest.mark.slow
async def test_transfer_that_postgres_never_heard_of_is_not_cut_short(
    bridge, services, monkeypatch
):
    """The call's node announces the ending, and then dies. Redis needs the real clock."""
    for name, seconds in {
        "SCAN": 0.1,
        "SILENT": 0.4,
        "SILENT_IN_BOTH": 0.4,
        "CONFIRM": 0.2,
    }.items():
        monkeypatch.setattr(rescue, f"{name}_SECONDS", seconds)
    url, peers = services["REDIS_URL"], bridge.runtime.peers
    gone = Peers(lambda: Announcement("gone", ended={"transferred": 1}))
    async with running(bridge.nodes[0].exchange_announcements(url)):
        async with running(gone.run(url, lambda _: None)):
            await until(peers.readiness)
        await until(lambda: not peers.readiness())
        for sid in ("transferred", "stranded"):
            await off_loop(left_behind, sid)
        async with running(rescuer(bridge.nodes[0])):
            await until(lambda: updated(bridge))
            await asyncio.sleep(0.5)
    assert set(updated(bridge)) == {"stranded"}


async def test_nodes_exchange_announcements_again_after_redis_has_dropped_them(services):
    url, heard, ready = services["REDIS_URL"], [], [False]
    speaker = Peers(lambda: Announcement("speaker", ready[-1]))
    listener = Peers(lambda: Announcement("listener"))
    async with running(speaker.run(url, lambda _: None), listener.run(url, heard.append)):
        await until(lambda: heard)
        with redis.from_url(url) as client:
            for kind in ("pubsub", "normal"):
                client.client_kill_filter(_type=kind, skipme=True)
        ready.append(True)
        await until(lambda: listener.readiness() == {"speaker": True})
        assert listener.expects_announcements_from("speaker")
        assert not listener.expects_announcements_from("stranger")


async def test_announcements_stop_at_whatever_moment_they_are_cancelled(services):
    for steps in range(60):
        peers = Peers(lambda: Announcement("node"))
        task = asyncio.create_task(peers.run(services["REDIS_URL"], lambda _: None))
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        assert (await asyncio.wait([task], timeout=10))[0], f"it went on after {steps} steps"


async def test_stranded_caller_is_not_given_up_because_twilios_api_fails(bridge):
    bridge.twilio.action_after_break, bridge.twilio.api_status = False, 500
    call = await talked(bridge)
    call.abort_stream()
    await until(lambda: not bridge.calls)
    async with running(rescuer(bridge.nodes[0])):
        await until(lambda: updated(bridge))
        bridge.twilio.api_status = None
        await until(lambda: call.streams == 2)
    await assert_goes_on(bridge, call)


async def test_caller_is_rescued_after_the_node_has_lost_both_legs_and_twilios_api(bridge):
    """This happens when the node's link to the internet fails. The node misses the model leg first,
    so it records the call as abandoned, although nobody has seen the caller hang up."""
    call = await talked(bridge)
    bridge.twilio.action_after_break, bridge.twilio.api_status = False, 500
    call.stop_frames(hears_close=False)
    bridge.realtime.refuse(503)
    for session in bridge.realtime.sessions:
        session.abort()
    await until(lambda: not bridge.calls, 30)
    bridge.realtime.accept()
    assert await bridge.ending(call) == ("abandoned", "")
    await off_loop(store, bridge.latest(CallRecord, call))
    bridge.twilio.api_status = None
    async with running(rescuer(bridge.nodes[0])):
        await until(lambda: call.streams == 2, rescue.SILENT_SECONDS + 5)
    session = await bridge.realtime.session_for(call)
    await call.say()
    await call.wait_answers(3)
    assert "Friday at seven." in str(session.items[0])
    assert bridge.latest(CallRecord, call)[0].outcome == "active"
    assert [result for *_, result in bridge.outages(call)] == ["recovered"]


async def test_twilios_api_is_not_hammered_while_it_refuses(bridge):
    bridge.twilio.api_status = 429
    await off_loop(left_behind, "stranded")
    async with running(rescuer(bridge.nodes[0])):
        await until(lambda: updated(bridge))
        await asyncio.sleep(3)
    assert 2 <= len(updated(bridge)) <= 3


@pytest.mark.parametrize("nodes", [2])
@pytest.mark.model_time
async def test_needless_rescue_costs_the_caller_one_apology(bridge):
    call = await talked(bridge)
    [other] = [node for node in bridge.nodes if node.url != call.stream_urls[0]]
    bridge.twilio.nodes = [other.url]
    await other.runtime.control.offer_next_stream(ticket_of(call))
    await assert_goes_on(bridge, call)


def ticket_of(call):
    return Ticket(Identity(call.sid, call.from_, call.to, time.time()), 1)


async def test_tool_request_waits_while_the_call_is_claimed_and_is_dropped_once_it_moves(bridge):
    call, _ = await bridge.greeted_call()
    control = bridge.runtime.control
    assert await control.may_send(ticket_of(call), run=1)

    while not await off_loop(lambda: leases.claim(leases.read("", 0, 2))):
        pass
    asking = asyncio.create_task(control.may_send(ticket_of(call), run=1))
    await asyncio.sleep(1)
    assert not asking.done()
    await off_loop(lambda: left_behind(call.sid, stream=2))
    assert not await asking


async def test_node_that_wakes_without_postgres_touches_nothing_until_it_knows(bridge, monkeypatch):
    monkeypatch.setattr(fence, "FROZEN_SECONDS", 0.6)
    call, _ = await bridge.greeted_call()
    runtime = bridge.runtime
    async with running(runtime.fence.run()):
        with monkeypatch.context() as patch:
            for name in ("read", "write", "poll"):
                patch.setattr(queries, name, away)
            time.sleep(0.7)  # noqa: ASYNC251
            asking = asyncio.create_task(runtime.control.may_send(ticket_of(call), run=1))
            bridge.calls[call.sid].handle(events.Order.END)
            await until(lambda: not bridge.calls, 15)
            await asyncio.sleep(1)
            assert (updated(bridge), asking.done() and asking.result()) == ([], False)
            asking.cancel()


async def test_node_that_wakes_without_postgres_still_transfers_its_own_caller(bridge, monkeypatch):
    """An overloaded machine stalls the node and Postgres together."""
    monkeypatch.setattr(fence, "FROZEN_SECONDS", 0.6)
    bridge.change_agent(transfer_number="+12025550199")
    call, _ = await bridge.greeted_call()
    runtime = bridge.runtime
    async with running(runtime.fence.run()):
        with monkeypatch.context() as patch:
            for name in ("read", "write", "poll"):
                patch.setattr(queries, name, away)
            time.sleep(0.7)  # noqa: ASYNC251
            bridge.calls[call.sid].handle(events.Order.TRANSFER)
            await until(lambda: call.ended or call.streams > 1, 15)
    assert (call.dialled, call.streams) == (["+12025550199"], 1)


def test_node_that_stalls_again_and_again_still_passes_its_records_on(monkeypatch):
    now, passed = [0.0], []
    monkeypatch.setattr(fence, "time", SimpleNamespace(monotonic=lambda: now[0]))
    stalling = fence.Fence(["call"], passed.append)
    stalling._ticked_at = 0.0
    for number in range(6):
        now[0] += 3
        stalling.record(OutageRecord(str(number), 1, "call", "model", "frozen", "", 1, 1))
        for _ in range(4):
            now[0] += 1
            assert stalling.is_fenced("call")
    assert [record.id for record in passed] == ["0", "1", "2", "3"]


async def test_woken_nodes_records_wait_and_are_dropped_for_a_call_that_has_moved(monkeypatch):
    monkeypatch.setattr(fence, "FROZEN_SECONDS", 0.6)
    monkeypatch.setattr(fence, "FENCED_SECONDS", 0.3)
    passed = []
    woken = fence.Fence(["moved", "stayed"], passed.append)
    async with running(woken.run()):
        time.sleep(0.7)  # noqa: ASYNC251
        for sid in ("moved", "stayed", "new"):
            woken.record(OutageRecord(f"{sid} outage", 1, sid, "model", "frozen", "", 1, 1))
        woken.record(ToolRecord("moved tool", 1, "moved", "book", "done", "", 1))
        woken.discard("moved")
        await until(lambda: len(passed) >= 3)
    assert [record.id for record in passed] == ["new outage", "moved tool", "stayed outage"]
