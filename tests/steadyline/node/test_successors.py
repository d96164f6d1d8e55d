"""How a leaving node, and the launcher, judge whether other nodes are alive."""

import time
from unittest.mock import Mock

import pytest
from django.db import OperationalError

from bridge.ownership.peers import Announcement, Peers
from monitoring.ingest.store import store
from monitoring.records import NodeRecord
from steadyline.node import successors as successors_module
from steadyline.node.successors import Successors
from steadyline.processes.frozen import FrozenChildren
from tests.threads import off_loop


@pytest.fixture
def successors(transactional_db):
    return Successors("leaving", Peers(lambda: Announcement("leaving")))


async def beat(clock_error_seconds=0, ready=True):
    now = time.time() + clock_error_seconds
    await off_loop(store, [NodeRecord("other", now, "host:1", 0, None, 1, 0, ready=ready)])


@pytest.mark.parametrize("clock_error_seconds", [-15, 15])
async def test_heartbeat_counts_once_it_changes(successors, clock_error_seconds):
    assert await successors.any_is_ready() is False
    await beat(clock_error_seconds)
    assert await successors.any_is_ready() is None
    await beat(clock_error_seconds)
    assert await successors.any_is_ready() is True
    await beat(clock_error_seconds, ready=False)
    assert await successors.any_is_ready() is False


async def test_heartbeat_that_has_stopped_is_no_successor(successors, monkeypatch):
    await beat()
    assert await successors.any_is_ready() is None
    monkeypatch.setattr(successors_module, "SILENT_AFTER_SECONDS", 0)
    assert await successors.any_is_ready() is False


@pytest.mark.parametrize(("beats", "answer"), [(0, None), (2, True)])
async def test_failing_postgres_never_rules_out_a_successor(successors, monkeypatch, beats, answer):
    for _ in range(beats):
        await beat()
        await successors.any_is_ready()
    monkeypatch.setattr(successors, "_read_heartbeats", Mock(side_effect=OperationalError))
    assert await successors.any_is_ready() is answer


def test_launcher_names_a_silent_node_once_and_allows_for_its_own_pause():
    frozen_nodes, named = FrozenChildren(), []
    frozen_nodes.mark_alive(1, 100)
    for now in [100, 101, *range(200, 220)]:
        frozen_nodes.mark_alive(2, now)
        named += [(now, pid) for pid in frozen_nodes.frozen(now)]
    assert named == [(206, 1)]
