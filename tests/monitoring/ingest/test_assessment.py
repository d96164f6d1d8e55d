from dataclasses import replace
from itertools import permutations

import pytest

from monitoring.figures import current, rollups
from monitoring.figures.definitions import SERVED_RATE, SLOW_REPLIES, TOOL_FAILURES
from monitoring.ingest import assessment
from monitoring.ingest.store import store
from monitoring.models import Call, StalePeriod, ToolRun
from monitoring.privacy import erasure
from tests.records import at, call_record, epoch, moment_record, outage_record, tool_record

pytestmark = pytest.mark.django_db


def problems(call):
    return Call.objects.get(id=call.id).problems


def measured(figure):
    found = current.measure([figure], 300, at(200))[figure]
    return found.total, found.samples


@pytest.mark.parametrize(
    ("result", "detail", "is_failure"),
    [
        ("failed", "the service could not be reached", True),
        ("unknown", "no answer within 10 s", True),
        ("unknown", "the connection broke", True),
        ("unknown", "HTTP 302, which led to a login page", True),
        *(("failed", f"HTTP {status}", True) for status in (401, 403, 408, 429, 500, 503)),
        *(("failed", f"HTTP {status}", False) for status in (400, 404, 409, 422)),
        ("failed", "the arguments lack time", None),
        ("unknown", "the call moved to another node", None),
        ("done", "", None),
    ],
)
def test_only_a_service_failure_leaves_the_caller_unserved(result, detail, is_failure):
    call = call_record(0, 60)
    store([call, tool_record(call, 10, result, detail)])
    assert ToolRun.objects.get().service_failed is is_failure
    assert problems(call) == (["tool_failed"] if is_failure else [])


@pytest.mark.parametrize(
    ("later", "is_served"),
    [
        ({"result": "done"}, True),
        ({"result": "failed", "detail": "HTTP 409"}, True),
        ({"result": "done", "name": "opening_hours"}, False),
        ({"result": "repeated"}, False),
        ({"result": "failed", "detail": "the arguments lack time"}, False),
    ],
)
def test_the_last_run_that_reached_each_service_decides(later, is_served):
    call = call_record(0, 60)
    store([call, tool_record(call, 10, "unknown", "HTTP 500"), tool_record(call, 20, **later)])
    assert Call.objects.get().served is is_served


def test_the_evidence_may_come_in_any_order():
    for order in permutations(range(3)):
        call = call_record(0, 60, outcome="transferred")
        records = [
            call,
            tool_record(call, 10, "unknown", "HTTP 500"),
            moment_record(call, 90, "transfer", "no-answer"),
        ]
        for index in order:
            store([records[index]])
        assert problems(call) == ["transfer_unanswered", "tool_failed"]


@pytest.mark.parametrize(
    ("wait", "seconds", "outcome", "expected"),
    [
        ("greeting", 1.9, "completed", []),
        ("greeting", 2.0, "completed", ["gave_up"]),
        ("reply", 3.9, "completed", []),
        ("reply", 4.0, "completed", ["gave_up"]),
        ("tool", 4.0, "completed", ["gave_up"]),
        ("reply", 9.0, "abandoned", ["abandoned"]),
        ("reply", 9.0, "caller_gone", []),
    ],
)
def test_a_caller_who_hangs_up_after_a_long_wait_gave_up(wait, seconds, outcome, expected):
    call = call_record(0, 60, outcome=outcome, waited_for=wait, waited_seconds=seconds)
    store([call])
    assert problems(call) == expected


def test_a_call_that_is_taken_up_again_has_no_verdict():
    call = call_record(0, 60, stream=1)
    store([call, tool_record(call, 10, "unknown", "HTTP 500")])
    store([replace(call, as_of=epoch(61), ended_at=None, outcome="active", stream=2)])
    assert (Call.objects.get().served, problems(call)) == (None, [])


def test_an_erasure_keeps_the_verdict():
    call = call_record(0, 60)
    store([call, tool_record(call, 10, "unknown", "HTTP 500")])
    erasure.erase(call.caller, "admin", at(100))
    store([replace(call, as_of=epoch(200))])
    assert (ToolRun.objects.get().detail, problems(call)) == ("", ["tool_failed"])


def test_rows_that_an_earlier_release_stored_are_assessed_and_rolled_up_again():
    call = call_record(0, 60)
    store([call, tool_record(call, 10, "unknown", "HTTP 500")])
    ToolRun.objects.update(service_failed=None)
    Call.objects.update(tool_failed=False)
    StalePeriod.objects.all().delete()
    assessment.assess_since(None)
    assert problems(call) == ["tool_failed"]
    assert StalePeriod.objects.get().start == rollups.floor(at(60))


def test_the_served_rate_leaves_out_cut_off_calls_and_test_calls():
    test = call_record(0, 60, id="TEST1", outcome="lost")
    outcomes = ("completed", "transferred", "lost", "abandoned", "caller_gone")
    store([call_record(0, 60, outcome=outcome) for outcome in outcomes] + [call_record(0)])
    store([test, outage_record(test, 5), tool_record(test, 10, "unknown", "HTTP 500")])
    assert measured(SERVED_RATE) == (2, 4)
    assert measured(TOOL_FAILURES) == (0, 0)
    assert current.health(300, at(200)).disrupted_calls == 0


def test_a_reply_is_slow_only_without_the_time_that_tools_took():
    call = call_record(0, 190)
    store(
        [
            call,
            moment_record(call, 20, "reply", length=3.0),
            moment_record(call, 40, "reply", length=3.1),  # slow
            moment_record(call, 60, "reply", length=6.5),
            tool_record(call, 54, seconds=5),
            moment_record(call, 80, "reply", length=6.5),  # slow: the two runs overlap
            tool_record(call, 75, seconds=3),
            tool_record(call, 75, seconds=3, name="opening_hours"),
        ]
    )
    assert measured(SLOW_REPLIES) == (2, 4)
    assert Call.objects.filter(SLOW_REPLIES.calls_behind(at(70), at(90))).count() == 1
    assert Call.objects.filter(SLOW_REPLIES.calls_behind(at(50), at(70))).count() == 0
