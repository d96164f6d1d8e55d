"""Calls and evaluations at chosen times, against the rules of a new database."""

import pytest

from alerts.incidents import actions
from alerts.models import Delivery, Incident
from monitoring.figures import current
from monitoring.ingest.store import store
from monitoring.models import Outage
from tests.alerts.timeline import evaluate, told
from tests.records import add_calls, add_heartbeat, at, call_record

pytestmark = pytest.mark.usefixtures("webhooks")


def traffic(start, end, per_minute, disrupted):
    for seconds in range(start, end, 60):
        add_calls(seconds, good=per_minute - disrupted, disrupted=disrupted)
        evaluate(seconds + 15)
    return evaluate(end)


@pytest.mark.parametrize(
    ("good", "disrupted", "tier"),
    [
        (0, 0, None),
        (1, 1, None),
        (95, 5, None),
        (94, 6, "record"),
        (0, 8, "record"),
        (0, 9, "oncall"),
        (90, 10, "record"),
        (89, 11, "ops"),
        (80, 20, "ops"),
        (79, 21, "oncall"),
    ],
)
def test_disconnect_rate_is_strict_and_counts_missing_calls_as_healthy(good, disrupted, tier):
    add_calls(0, good, disrupted)
    assert evaluate(20).get("disconnect_rate") == tier
    assert told("oncall") == [("firing", "oncall")] * (tier == "oncall")
    assert told("ops") == [("firing", tier)] * (tier in ("ops", "oncall"))


def test_message_gives_the_plain_figure_and_the_judged_one():
    add_calls(0, good=2, disrupted=10)
    evaluate(20, 25, 30)
    body = Delivery.objects.get(audience="oncall").body
    assert body["summary"] == (
        "10 of the last 12 calls across all agents had an outage. The model leg failed in 10 calls "
        "because the provider closed the session with code 1011. "
        "There has been trouble since 03:00 UTC."
    )
    assert (body["rule"], body["value"], body["threshold"]) == ("disconnect_rate", 0.25, 0.2)
    assert body["url"] == f"http://127.0.0.1:8000/incidents/{body['incident']}/"


def test_window_stretches_back_on_a_quiet_line_but_not_past_a_day():
    for hour in range(8):
        add_calls(hour * 3600, disrupted=1)
    add_calls(25 * 3600, disrupted=1)
    assert evaluate(25 * 3600 + 20) == {"disconnect_rate": "record"}
    add_calls(25 * 3600 + 60, disrupted=2)
    assert evaluate(25 * 3600 + 80) == {"disconnect_rate": "oncall"}


def test_window_stretches_no_further_than_it_needs_to():
    add_calls(0, disrupted=50)
    add_calls(1000, good=100)
    add_calls(2000, good=1)
    assert evaluate(2020) == {}


@pytest.mark.slow
def test_incident_rises_at_once_and_steps_down_after_its_hold():
    assert traffic(0, 300, 100, disrupted=15) == {"disconnect_rate": "ops"}
    add_calls(300, good=50, disrupted=50)
    assert evaluate(311) == {"disconnect_rate": "oncall"}
    assert traffic(360, 600, 100, disrupted=15) == {"disconnect_rate": "oncall"}
    assert traffic(600, 720, 100, disrupted=15) == {"disconnect_rate": "oncall"}
    assert Incident.objects.get().reason == "holding"
    assert traffic(720, 900, 100, disrupted=15) == {"disconnect_rate": "ops"}
    assert told("oncall") == [("firing", "oncall"), ("resolved", "oncall")]
    assert traffic(900, 1500, 100, disrupted=0) == {}
    assert told("ops") == [("firing", tier) for tier in ("ops", "oncall", "ops")] + [
        ("resolved", "ops")
    ]
    assert Incident.objects.get().peak_tier == "oncall"


@pytest.mark.slow
def test_figure_that_hovers_at_a_threshold_is_one_incident_and_one_message():
    for phase, disrupted in enumerate([11, 9, 11, 9]):
        traffic(phase * 480, (phase + 1) * 480, 100, disrupted)
    assert (Incident.objects.count(), told("ops")) == (1, [("firing", "ops")])


@pytest.mark.slow
def test_quiet_line_clears_after_three_good_calls_and_a_quarter_of_an_hour():
    add_calls(0, disrupted=9)
    evaluate(20)
    add_calls(400, good=1)
    add_calls(800, good=1)
    assert evaluate(420, 820, 1000, 1200) == {"disconnect_rate": "oncall"}
    add_calls(1300, good=1)
    assert evaluate(1320, 1439) == {"disconnect_rate": "oncall"}
    assert evaluate(1440) == {}
    # The nine bad calls are within a day, but from before the resolution.
    add_calls(1500, disrupted=1)
    assert evaluate(1520) == {}


@pytest.mark.parametrize("cause", ["no_stream", "no_agent"])
@pytest.mark.slow
def test_lost_calls_are_no_sign_of_a_recovery(cause):
    add_calls(0, disrupted=9)
    evaluate(20)
    for seconds in range(60, 1500, 60):
        store([call_record(seconds, seconds + 1, outcome="lost", cause=cause) for _ in range(10)])
        assert evaluate(seconds + 5)["disconnect_rate"] == "oncall"


@pytest.mark.slow
def test_line_with_one_call_an_hour_pages_when_all_fail():
    for seconds in range(0, 9 * 4200, 4200):
        assert told("oncall") == []
        add_calls(seconds, disrupted=1)
        evaluate(seconds + 20, seconds + 4000)
    assert told("oncall")[0] == ("firing", "oncall")


@pytest.mark.slow
def test_no_traffic_is_never_called_a_recovery():
    add_calls(0, disrupted=9)
    assert evaluate(20, 1000, 2000, 3600) == {"disconnect_rate": "oncall"}
    assert evaluate(3620, 3625) == {}
    body = Delivery.objects.filter(audience="oncall").last().body
    assert (body["state"], body["reason"], body["value"]) == ("resolved", "no_data", None)
    assert "not because it recovered" in body["summary"]
    assert Incident.objects.count() == 1


@pytest.mark.parametrize(
    ("failed", "tier"), [(1, None), (2, "record"), (6, "record"), (7, "oncall")]
)
@pytest.mark.slow_but_first
def test_reconnect_success(failed, tier):
    add_calls(0, disrupted=failed, result="failed")
    assert evaluate(20).get("reconnect_success") == tier


@pytest.mark.parametrize(
    ("recoveries", "seconds", "tier"),
    [(9, 8, None), (10, 3, None), (10, 5, "record"), (10, 5.1, "ops")],
)
@pytest.mark.slow_but_first
def test_mean_recovery_waits_for_its_minimum(recoveries, seconds, tier):
    add_calls(0, disrupted=recoveries, seconds=seconds)
    assert evaluate(20).get("mean_recovery") == tier


def test_mean_recovery_leaves_out_the_wait_on_a_silent_stream():
    add_calls(0, disrupted=10, seconds=9)
    Outage.objects.update(cause="stream_silent")
    assert "mean_recovery" not in evaluate(20)
    assert current.health(300, at(20)).mean_recovery_seconds == 9


def test_heap():
    for seconds, heap_mb, tier in [(0, 500, None), (10, 501, "ops"), (20, 1001, "oncall")]:
        add_heartbeat(seconds, heap_mb)
        assert evaluate(seconds).get("heap") == tier
    for seconds, tier in [(30, "oncall"), (149, "oncall"), (150, None)]:
        add_heartbeat(seconds, 300)
        assert evaluate(seconds).get("heap") == tier


@pytest.mark.slow
def test_figure_is_the_plain_one_just_after_a_step_down():
    add_calls(0, good=50, disrupted=50)
    evaluate(15)
    assert traffic(300, 480, 100, disrupted=15) == {"disconnect_rate": "ops"}
    incident = Incident.objects.get()
    evaluate((incident.eased_at - at(0)).total_seconds() + 5)
    incident.refresh_from_db()
    assert "(15%)" in incident.arithmetic
    assert "not past" not in incident.why_unpaged  # it was, and paged


def test_incident_resolved_by_hand_does_not_reopen_on_the_same_calls():
    add_calls(0, disrupted=9)
    evaluate(20)
    actions.resolve(Incident.objects.get(), "admin", at(30))
    assert evaluate(35) == {}
    assert told("oncall") == [("firing", "oncall"), ("resolved", "oncall")]
