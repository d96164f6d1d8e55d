import pytest

from bridge.records import ResetRecord
from monitoring.figures import current
from monitoring.ingest.store import store
from tests.records import add_calls, add_heartbeat, at, call_record, epoch, outage_record

pytestmark = pytest.mark.django_db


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
