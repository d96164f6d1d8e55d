"""The state that nodes share through Postgres."""

import asyncio
import json
import time
from dataclasses import replace

import pytest
from django.core import signing
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext

from bridge.call.checkpoint import Checkpoint, SavedDialogue
from bridge.call.commands import Finish
from bridge.models import CallOrder, CallState
from bridge.ownership import queries, store
from bridge.ownership.state import SharedState
from bridge.ownership.store import OwnershipStore
from bridge.twilio import tokens
from simulator import until
from tests.bridge.call.rig import PROFILE

LIVE = SharedState("CA1", 1, 1000.0, Checkpoint(), profile=PROFILE)


@pytest.fixture
async def ownership(transactional_db):
    ownership = OwnershipStore("node")
    running = asyncio.create_task(ownership.run([], print))
    yield ownership
    running.cancel()


def fail_once(monkeypatch, name):
    real = getattr(queries, name)

    def fail(*_):
        monkeypatch.setattr(queries, name, real)
        raise OperationalError

    monkeypatch.setattr(queries, name, fail)


async def test_commit_notices_a_write_that_succeeds_at_the_second_try(ownership, monkeypatch):
    fail_once(monkeypatch, "write")
    ownership.put(LIVE)
    assert await ownership.commit(5)


async def test_read_that_fails_once_is_tried_again(ownership, monkeypatch):
    ownership.put(LIVE)
    await ownership.commit(5)
    fail_once(monkeypatch, "read")
    assert (await ownership.read("CA1", long_deadline=True)).checkpoint == LIVE.checkpoint


async def test_turn_is_written_without_waiting_for_the_next_poll(transactional_db, monkeypatch):
    monkeypatch.setattr(store, "POLL_SECONDS", 600)
    ownership = OwnershipStore("node")
    running = asyncio.create_task(ownership.run(["CA1"], print))
    await until(lambda: ownership._polled_at)
    for stream in (1, 2):
        ownership.put(replace(LIVE, stream=stream), urgent=False)
        await until(lambda: not ownership.unwritten("CA1"), 5)
    running.cancel()
    assert (await ownership.read("CA1")).stream == 2


def test_large_write_is_split_and_all_of_it_is_stored(db, monkeypatch):
    monkeypatch.setattr(queries, "STATEMENT_CHARS", 500)
    checkpoint = Checkpoint(SavedDialogue(summary="\0 'a' \\ %s 予約\n"))
    states = {f"CA{n}": replace(LIVE, sid=f"CA{n}", checkpoint=checkpoint) for n in range(7)}
    for ended in ("CA0", "CA3", "CA6", "CA7"):  # These have empty lines, at each place in a batch.
        states[ended] = SharedState(ended, 1, 1000.0, finish=Finish())
    with CaptureQueriesContext(connection) as captured:
        queries.write("node", states.values(), [])
    assert sum("INSERT" in query["sql"] for query in captured) == 3
    assert queries.read(states) == {sid: replace(s, node_id="node") for sid, s in states.items()}


def test_profile_is_sent_once_and_the_first_one_stays(db):
    queries.write("node", [LIVE], [])
    with CaptureQueriesContext(connection) as captured:
        queries.write("node", [LIVE], [])
        queries.write("next", [replace(LIVE, stream=2, profile=replace(PROFILE, voice="x"))], [])
    assert (len(captured), PROFILE.instructions in str(captured.captured_queries)) == (2, False)
    assert queries.read(["CA1"])["CA1"].profile == PROFILE


def test_what_a_newer_release_has_stored_opens(db):
    queries.write("node", [LIVE], [])
    profile = json.loads(CallState.objects.get().profile) | {"new": 1}
    finish = {"transfer_to": "+12025550199", "caller_told": True, "new": 1}
    CallState.objects.update(profile=json.dumps(profile), finish=json.dumps(finish))
    state = queries.read(["CA1"])["CA1"]
    assert (state.profile, state.finish) == (PROFILE, Finish("+12025550199"))


def test_unreadable_ending_still_ends_the_call_and_spoils_no_other_field(db):
    queries.write("node", [LIVE], [])
    CallState.objects.update(profile="[", finish="[")
    state = queries.read(["CA1"])["CA1"]
    assert (state.profile, state.finish, state.checkpoint) == (None, Finish(), LIVE.checkpoint)


def test_newer_releases_order_is_left_untaken(db):
    queries.write("node", [LIVE], [])
    for order in ("park", "end"):
        CallOrder.objects.create(sid="CA1", order=order, given_by="kim")
    news = queries.poll("node", ["CA1"], time.time())
    assert [each.order for each in news if each.order] == ["end"]
    assert CallOrder.objects.get(taken_at=None).order == "park"


def test_newer_releases_token_is_good():
    token = signing.dumps([2, "CA1", "from", "to", 1.0, "new"], salt="bridge.stream")
    assert tokens.redeem(token, "CA1").stream == 2
