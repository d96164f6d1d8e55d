import random
from datetime import timedelta

import pytest

from bridge.records import ResetRecord
from monitoring.figures import current, rollups
from monitoring.ingest.store import store
from tests.records import (
    add_calls,
    add_heartbeat,
    at,
    call_record,
    epoch,
    moment_record,
    outage_record,
    tool_record,
)

pytestmark = pytest.mark.django_db
DAY = 86_400


def test_figures_with_no_data_are_none():
    health = current.health(300, at(0))
    assert (health.calls, health.active_calls, health.session_resets) == (0, 0, 0)
    assert health.disconnect_rate is health.reconnect_success_rate is None
    assert health.mean_recovery_seconds is health.heap_mb is None


def test_disconnect_rate_is_over_calls_in_progress_at_any_time_in_the_window():
    add_calls(0, disrupted=5)
    overlapping, live, twice = call_record(600, 710), call_record(0), call_record(800, 900)
    outages = [outage_record(twice, 810), outage_record(twice, 850)]
    store(
        [
            overlapping,
            live,
            twice,
            call_record(990),
            *outages,
            outage_record(live, 999, result="open"),
        ]
    )
    health = current.health(300, at(1000))
    assert (health.calls, health.active_calls, health.disrupted_calls) == (4, 2, 2)
    assert health.disconnect_rate == 0.5


def test_reconnect_success_leaves_out_open_outages_and_callers_who_were_gone():
    for result, calls in {
        "recovered": 6,
        "failed": 1,
        "abandoned": 1,
        "caller_gone": 3,
        "open": 2,
    }.items():
        add_calls(0, disrupted=calls, result=result)
    assert current.health(300, at(100)).reconnect_success_rate == 0.75


def test_recovery_time_is_of_recovered_outages_and_also_by_leg():
    for seconds in range(1, 22):
        add_calls(0, disrupted=1, seconds=seconds, leg="caller" if seconds == 21 else "model")
    add_calls(0, disrupted=1, seconds=60, result="failed")
    health = current.health(300, at(100))
    assert (health.mean_recovery_seconds, health.p95_recovery_seconds) == (11, 20)
    assert health.recovery_by_leg["caller"] == {
        "recovered": 1,
        "mean_seconds": 21,
        "p95_seconds": 21,
    }
    assert health.recovery_by_leg["model"]["mean_seconds"] == 10.5


def test_heap_is_of_the_largest_live_node():
    add_heartbeat(0, 900, "vanished")
    add_heartbeat(95, 800, "stopped", stopped=True)
    add_heartbeat(80, 700, "shrunk")
    add_heartbeat(90, 120, "shrunk")
    add_heartbeat(95, 110, "small")
    assert current.health(300, at(100)).heap_mb == 120


def test_resets_are_counted_apart_and_are_no_outages():
    [call] = add_calls(400, good=1)
    resets = [(0, True), (401, True), (402, False)]
    store([ResetRecord(f"r{time}", epoch(time), call.id, done, "") for time, done in resets])
    health = current.health(300, at(500))
    assert (health.session_resets, health.failed_session_resets, health.disconnect_rate) == (
        1,
        1,
        0,
    )


def test_any_span_for_any_agent_is_the_same_from_roll_ups_as_from_records(monkeypatch):
    dice, records = random.Random(2), []
    for _ in range(150):
        start = dice.uniform(0, DAY - 2000)
        outcome = dice.choice(["completed"] * 4 + ["lost", "caller_gone"])
        call = call_record(start, start + 1900, agent_name=dice.choice("AB"), outcome=outcome)
        records += [
            call,
            moment_record(call, start + 9, "reply", length=dice.uniform(1, 4)),
            tool_record(call, start + 20, *dice.choice([("done",), ("failed", "HTTP 503")])),
        ]
        if dice.random() < 0.5:
            result, leg = dice.choice(["recovered", "failed"]), dice.choice(["caller", "model"])
            records.append(outage_record(call, start + 1000, dice.uniform(1, 5), result, leg))
    store([*records, call_record(DAY - 50, agent_name="A")])
    rollups.roll_up(at(DAY), timedelta(days=400))
    asked = [
        (seconds, at(DAY), agent, until)
        for seconds, until in [(30_001, at(50_007)), (70_000, None), (40 * DAY, at(60_000))]
        for agent in (None, "A")
    ]

    def read(arguments):
        found = vars(current.health(*arguments))
        legs = found.pop("recovery_by_leg")
        found |= {(leg, key): value for leg, each in legs.items() for key, value in each.items()}
        return {key: value for key, value in found.items() if "p95" not in str(key)}

    rolled = [read(each) for each in asked]
    monkeypatch.setattr(rollups, "LONGEST_UNROLLED", timedelta(days=99))
    assert rolled == [pytest.approx(read(each)) for each in asked]
    assert all(each["unserved_calls"] and each["disrupted_calls"] for each in rolled)


def test_span_in_the_past_knows_only_the_outages_that_had_begun():
    call = call_record(0, 200)
    store([call, outage_record(call, 150), call_record(101, 110)])
    early, late = (current.health(50, at(300), None, at(end)) for end in (100, 160))
    assert (early.calls, early.disrupted_calls, late.disrupted_calls) == (1, 0, 1)
