"""What a call's page says of whether it was served, whose fault it was, and what was heard."""

from itertools import product

import pytest

from dashboard.calls import tool_runs
from monitoring.ingest.store import store
from monitoring.models import Call
from monitoring.privacy import erasure
from tests.dashboard.calls.test_calls import words
from tests.records import at, call_record, moment_record, outage_record, tool_record

pytestmark = pytest.mark.usefixtures("at_minute_one")


def conversation(start=0, **fields):
    """Stores a call of 30 s in which the agent replied."""
    call = call_record(start, start + 30, **{"caller_turns": 2} | fields)
    store([call, moment_record(call, start + 5, "reply", length=0.6)])
    return call


def verdict(client, call):
    return client.get(f"/calls/{call.id}/").context["verdict"]


def test_served_call_is_green_and_shows_what_served_it(viewer):
    call = conversation(model="ours", provider="api.example.com", release="2.1", input_tokens=9)
    store([moment_record(call, 4, "transcribed", length=1)])
    found, page = verdict(viewer, call), words(viewer, call)
    assert (found.level, found.headline) == ("well", "The caller was served.")
    assert found.heard == "Only the agent."
    assert "Model ours at api.example.com Release 2.1 Cost unknown" in page
    assert "Transcribed" not in page


@pytest.mark.parametrize(
    ("wait", "why", "fault", "heard"),
    [
        ("greeting", "6 s for the greeting", "The AI provider", "Nothing from the agent"),
        ("reply", "6 s for a reply", "The AI provider", "No answer at the end"),
        ("tool", "6 s for a tool", "The service behind book_table", "No answer at the end"),
    ],
)
def test_caller_who_gave_up(viewer, wait, why, fault, heard):
    call = conversation(waited_for=wait, waited_seconds=6.2)
    if wait == "tool":
        store([tool_record(call, 24, "unknown", "the call ended first", seconds=6)])
    found = verdict(viewer, call)
    assert found.headline == f"Not served: the caller gave up after waiting {why}."
    assert (found.level, fault in found.fault, heard in found.heard) == ("ops", True, True)
    assert f"Caller gave up after waiting {why}" in words(viewer, call)


@pytest.mark.parametrize(
    ("result", "detail", "fault", "tools"),
    [
        ("failed", "HTTP 503", "The service behind book_table.", "book_table failed (HTTP 503)."),
        ("unknown", "HTTP 500", "The service behind book_table.", "may or may not have taken"),
        ("failed", "HTTP 401", "refused the tool's secret.", "book_table failed (HTTP 401)."),
        ("unknown", "the request failed", "Steadyline.", "book_table failed"),
    ],
)
def test_service_that_failed(viewer, result, detail, fault, tools):
    call = conversation()
    store([tool_record(call, 10, result, detail)])
    found = verdict(viewer, call)
    assert found.headline == "Not served: the service behind book_table failed."
    assert (found.level, found.fault.endswith(fault), tools in found.tools) == ("ops", True, True)
    assert "Only the agent" not in found.heard
    erasure.erase(call.caller, "kim", at(50))
    assert verdict(viewer, call).headline == found.headline


def test_refusal_is_the_services_answer(viewer):
    call = conversation(required_tool="book_table", missed_tool=True)
    store([tool_record(call, 10, "failed", "HTTP 409")])
    found = verdict(viewer, call)
    assert (found.level, found.headline) == ("well", "The caller was served.")
    assert "its service said no (HTTP 409)" in found.tools
    assert "is-fault" not in viewer.get(f"/calls/{call.id}/").text


def test_only_a_tools_last_run_decides(viewer):
    mended, broken = conversation(), conversation(required_tool="book_table")
    store([tool_record(mended, 10, "failed", "HTTP 429"), tool_record(mended, 12)])
    store([tool_record(broken, 10), tool_record(broken, 12, "failed", "HTTP 429")])
    assert verdict(viewer, mended).level == "well"
    assert verdict(viewer, mended).tools == "book_table ran, after its service had failed."
    assert verdict(viewer, broken).level == "ops"
    assert verdict(viewer, broken).tools.endswith("(HTTP 429). An earlier run went through.")


def test_every_problem_is_named_and_no_recovered_outage_takes_the_blame(viewer):
    call = conversation(outcome="transferred", cause="transfer_call")
    store([outage_record(call, 2), tool_record(call, 10, "failed", "HTTP 503")])
    store([moment_record(call, 50, "transfer", "no-answer")])
    found = verdict(viewer, call)
    assert found.headline == (
        "Not served: nobody took the transfer; the service behind book_table failed."
    )
    assert found.fault.startswith(
        "The service behind book_table. Whoever answers the transfer number. It recovered"
    )
    assert found.heard.endswith("nobody was available.")


def test_slow_replies_are_mentioned_but_a_tools_time_is_not_the_models(viewer):
    slow, waited = conversation(), conversation()
    store([moment_record(call, 20, "reply", length=6.5) for call in (slow, waited)])
    store([tool_record(waited, 14, seconds=5)])
    found = verdict(viewer, slow)
    assert (found.level, found.headline) == ("ops", "The caller was served, but a reply was slow.")
    assert found.model_faults.startswith("1 of 2 replies took over 3 s")
    found = verdict(viewer, waited)
    assert (found.level, found.model_faults, "6.5 s" in found.heard) == ("well", "", True)


@pytest.mark.parametrize(
    ("fields", "headline"),
    [
        ({"outcome": "transferred"}, "nobody is known to have taken the transfer."),
        ({"cause": "operator"}, "an operator ended the call."),
        ({"cause": "caller_silent"}, "the caller went silent."),
        ({"waited_for": "tool", "waited_seconds": 2}, "hung up while waiting 2 s for a tool."),
        ({"required_tool": "book", "missed_tool": True}, "the call ended without book."),
        ({"outcome": "caller_gone"}, "Not known to be served: the call was cut off."),
    ],
)
def test_call_in_doubt_is_not_green(viewer, fields, headline):
    found = verdict(viewer, conversation(**fields))
    assert (found.level != "well", found.headline.endswith(headline)) == (True, True)


def test_caller_who_had_no_answer_is_not_green(viewer):
    ignored = conversation()
    store([moment_record(ignored, 20, "silence"), mute := call_record(0, 9, caller_turns=1)])
    assert verdict(viewer, ignored).heard == "No answer to their last turn."
    assert verdict(viewer, mute).headline == "Counts as served, but no reply is recorded."


@pytest.mark.django_db
def test_page_names_a_failed_tool_exactly_when_the_assessment_finds_one():
    endings = [("done", ""), ("failed", "HTTP 500"), ("failed", "HTTP 409"), ("repeated", "")]
    records = []
    for first, second, apart in product(endings, endings, (0, 5)):
        call = call_record(0, 30)
        records += [call, tool_record(call, 1, *first), tool_record(call, 1 + apart, *second)]
    store(records)
    for call in Call.objects.prefetch_related("tool_runs"):
        assert bool(tool_runs.left_failed(list(call.tool_runs.all()))) == call.tool_failed
