"""Storing records, and repairing what dead nodes left behind."""

import time
from dataclasses import replace
from itertools import permutations

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from bridge.conditions import Condition, Kind
from bridge.models import CallState
from bridge.records import TurnRecord
from monitoring.ingest.store import store
from monitoring.models import Call, Node, Outage, Turn
from monitoring.repair import dead_nodes
from tests.records import add_heartbeat, at, call_record, epoch, outage_record

pytestmark = pytest.mark.django_db


def test_records_in_any_order_and_twice_give_the_same_rows():
    started = call_record(0)
    ended = replace(started, as_of=epoch(9), ended_at=epoch(9), outcome="completed")
    for order in permutations([started, ended, outage_record(started, 3)]):
        Call.objects.all().delete()
        for record in (*order, *order):
            store([record])
        assert list(Call.objects.values_list("outcome", "ended_at")) == [("completed", at(9))]
        assert Call.objects.get().outages.count() == 1


def test_bad_record_does_not_stop_the_rest_of_its_batch():
    call = call_record()
    with_nul = TurnRecord("t1", epoch(1), call.id, 1, "caller", "a\0b", False, epoch(1))
    assert store([call, with_nul, replace(with_nul, id="t2", number=2**40)]) == 1
    assert list(Turn.objects.values_list("call_id", "text")) == [(call.id, "ab")]


@pytest.mark.parametrize("text", [r"\u0000", "\\\0u0000", "100%s 'a' \"b\"; --", "予約\n"])
def test_text_is_stored_as_it_is_but_for_nul(text):
    store([TurnRecord("t1", epoch(1), "CA1", 1, "caller", text, False, epoch(1))])
    assert Turn.objects.get().text == text.replace("\0", "")


@pytest.mark.django_db(transaction=True)
def test_ordinary_batch_is_one_exchange_within_its_transaction():
    now, resumed = time.time(), call_record(stream=2)
    turn = TurnRecord("t1", now, resumed.id, 1, "caller", "Hello", False, now)
    with CaptureQueriesContext(connection) as captured:
        store([replace(resumed, as_of=now), turn])
    assert [query["sql"].split()[0] for query in captured] == ["BEGIN", "SET", "COMMIT"]
    assert Call.objects.get().turns.get().text == "Hello"


def sweep_every_ten_seconds(start, end):
    for seconds in range(start, end + 1, 10):
        add_heartbeat(seconds, node="healthy")
        dead_nodes.sweep_dead_nodes(at(seconds))


def test_calls_of_a_dead_node_are_lost_and_count_against_the_figures():
    talking, on_hold, safe = call_record(0), call_record(0), call_record(0, node_id="healthy")
    store([talking, on_hold, safe, outage_record(on_hold, 4, result="open")])
    add_heartbeat(5)
    sweep_every_ten_seconds(0, 60)
    assert Call.objects.filter(outcome="active").count() == 3
    sweep_every_ten_seconds(70, 90)
    assert dict(Call.objects.values_list("id", "outcome")) == {
        talking.id: "lost",
        on_hold.id: "lost",
        safe.id: "active",
    }
    assert list(Outage.objects.values_list("result", flat=True)) == ["failed", "failed"]


def test_postgres_coming_back_marks_no_call_as_lost():
    store([call_record(0)])
    sweep_every_ten_seconds(0, 50)
    sweep_every_ten_seconds(600, 650)
    assert Call.objects.get().outcome == "active"


def test_node_that_was_only_cut_off_corrects_its_call():
    call = call_record(0)
    store([call])
    sweep_every_ten_seconds(0, 90)
    assert Call.objects.get().outcome == "lost"
    store([replace(call, as_of=epoch(30), ended_at=epoch(30), outcome="completed")])
    assert (Call.objects.get().outcome, Outage.objects.count()) == ("completed", 0)


def test_calls_stranded_yesterday_ended_yesterday():
    store([call_record(0)])
    sweep_every_ten_seconds(86_400, 86_470)
    assert Call.objects.get().ended_at == Outage.objects.get().ended_at == at(60)


def test_call_that_no_stream_followed_is_an_outage_unless_another_node_took_it():
    gave_up = call_record(0, 30, outcome="lost", cause="no_stream")
    carried = call_record(0, 20, id=gave_up.id, stream=1)
    for order, outages in [([gave_up], 1), ([gave_up, carried], 0), ([carried, gave_up], 0)]:
        Call.objects.all().delete()
        for record in order:
            store([record])
        assert Outage.objects.filter(leg="caller", result="failed").count() == outages


def test_checkpoints_that_dead_nodes_left_are_deleted():
    hung_up, stranded, live = call_record(0, 5), call_record(0), call_record(0, node_id="healthy")
    store([hung_up, stranded, live])
    for call in (hung_up, stranded, live):
        CallState.objects.create(sid=call.id, stream=1, seen_at=at(5), checkpoint="words")
    sweep_every_ten_seconds(0, 90)
    assert CallState.objects.get(checkpoint="words").sid == live.id


@pytest.mark.parametrize("node_then", ["goes on", "dies"])
def test_call_whose_ending_was_dropped_is_settled_by_its_nodes_list(node_then):
    over, live = call_record(0), call_record(0)
    store([over, live, outage_record(over, 4, result="open")])
    for seconds in range(0, 91, 10):
        if node_then == "goes on" or seconds <= 10:
            add_heartbeat(seconds, call_ids=[live.id])
        dead_nodes.sweep_dead_nodes(at(seconds))
    settled = Call.objects.get(id=over.id)
    assert (settled.outcome, settled.cause) == ("caller_gone", "end_not_recorded")
    assert settled.outages.get().result == "caller_gone"
    assert Call.objects.get(id=live.id).outcome == ("active" if node_then == "goes on" else "lost")

    store([call_record(0, 8, id=over.id)])
    assert Call.objects.get(id=over.id).outcome == "completed"


def test_call_that_may_have_moved_or_is_too_new_for_the_list_is_not_settled():
    listed_elsewhere, moved = call_record(0), call_record(0, stream=1)
    store([listed_elsewhere, moved, call_record(0, node_id="silent"), call_record(95)])
    CallState.objects.create(sid=moved.id, stream=2, seen_at=at(5), checkpoint="words")
    for seconds in range(0, 121, 10):
        add_heartbeat(min(seconds, 90), call_ids=[])
        add_heartbeat(seconds, node="other", call_ids=[listed_elsewhere.id])
        add_heartbeat(seconds, node="silent")  # Like a spooled heartbeat, it has no list.
        dead_nodes.sweep_dead_nodes(at(seconds))
    assert set(Call.objects.values_list("outcome", flat=True)) == {"active"}


def test_call_is_not_lost_while_its_node_renews_its_lease():
    store([call := call_record(0)])
    CallState.objects.create(sid=call.id, stream=1, seen_at=at(90), checkpoint="words")
    sweep_every_ten_seconds(0, 90)
    assert Call.objects.get().outcome == "active"


def test_profile_that_a_node_left_behind_is_deleted():
    store([stranded := call_record(0)])
    for sid, checkpoint in [("ended", ""), (stranded.id, "words")]:
        CallState.objects.create(
            sid=sid, stream=1, seen_at=at(0), checkpoint=checkpoint, profile="secret"
        )
    dead_nodes.sweep_dead_nodes(at(0))
    assert CallState.objects.get(profile="secret").sid == stranded.id
    sweep_every_ten_seconds(10, 90)
    assert not CallState.objects.exclude(profile="").exists()


def test_conditions_that_a_newer_release_has_stored_are_read_as_far_as_they_are_known():
    stored = [
        {"kind": "melting", "since": 1.0, "agent_name": "", "detail": ""},
        {"kind": "refused", "since": 2, "agent_name": "Ginza", "detail": "no", "new": 1},
    ]
    assert Node(conditions=stored).reported_conditions == [
        Condition(Kind.REFUSED, 2.0, "Ginza", "no")
    ]
