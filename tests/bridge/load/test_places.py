"""Bursts at a modelled node, where a call is dear to set up, and then cheap for a second."""

import asyncio
import time

import pytest

from bridge.load.estimator import FEWEST_CALLS, MEASURE_SECONDS, Estimator, Measurement
from bridge.load.places import KEPT_SECONDS, Places
from tests.bridge.runtime.test_rescue import running


class ModelNode:
    def __init__(self, saturates_at):
        self.saturates_at, self.began_at, self.stalled = saturates_at, [], False
        self.estimator, self.peer_has_room = Estimator(), False
        self.places = Places(self.estimator, lambda: len(self.began_at), lambda: self.peer_has_room)

    async def measure(self):
        while True:
            ages = [time.monotonic() - at for at in self.began_at]
            cost = sum(8 if age < MEASURE_SECONDS else 0.5 if age < 1 else 1 for age in ages)
            busy = cost / self.saturates_at + 0.01
            busy = 1 if self.stalled else min(busy, 1)
            self.estimator.add(Measurement(len(self.began_at), busy, busy, 0.0005))
            await asyncio.sleep(MEASURE_SECONDS)

    async def call(self, sid, after_seconds=0):
        await asyncio.sleep(after_seconds)
        await self.places.wait_for_turn(sid, 9)
        if has_place := self.places.is_kept_for(sid):
            await asyncio.sleep(0.3)  # Twilio opens the stream.
            self.places.release(sid)
            self.began_at.append(time.monotonic())
        return has_place

    async def offer(self, calls, seconds):
        return await asyncio.gather(*(self.call(n, n * seconds / calls) for n in range(calls)))


@pytest.mark.parametrize("seconds", [1, 30])
@pytest.mark.parametrize("saturates_at", [60, 150])
async def test_twice_too_many_calls_fill_most_of_a_node_and_never_all(saturates_at, seconds):
    node = ModelNode(saturates_at)
    async with running(node.measure()):
        admitted = await node.offer(300, seconds)
    assert 0.7 < sum(admitted) / saturates_at < 0.95
    assert all(admitted[: saturates_at // 2]), "the earliest callers come first"


async def test_burst_at_an_idle_node_that_can_carry_it_all_gets_in():
    node = ModelNode(500)
    async with running(node.measure()):
        assert all(await node.offer(300, 1))


async def test_caller_who_rings_during_a_stall_waits_for_its_end():
    node = ModelNode(500)
    node.began_at = [0] * 300
    async with running(node.measure()):
        await asyncio.sleep(10)
        node.stalled = True
        call = asyncio.create_task(node.call("CA1", 1))
        await asyncio.sleep(2.5)
        assert not call.done()
        node.stalled = False
        assert await call


async def test_places_of_streams_that_never_come_are_given_to_others():
    node, began_at = ModelNode(500), time.monotonic()
    async with running(node.measure()):
        await asyncio.sleep(0)
        for sid in range(FEWEST_CALLS):
            await node.places.wait_for_turn(sid, 1)
        assert time.monotonic() - began_at < 0.5, "the first few calls wait for nothing"
        assert await node.call("CA1")
    assert time.monotonic() - began_at > KEPT_SECONDS


@pytest.mark.parametrize(("peer_has_room", "seconds"), [(True, 4), (False, 0.24)])
async def test_full_node_passes_calls_on_gradually_and_refuses_quickly(peer_has_room, seconds):
    node = ModelNode(100)
    node.began_at, node.peer_has_room = [0] * 100, peer_has_room
    async with running(node.measure()):
        await asyncio.sleep(10)
        began_at = time.monotonic()
        assert not any(await node.offer(21, 0))
    assert seconds <= round(time.monotonic() - began_at, 6) < seconds + 0.5
