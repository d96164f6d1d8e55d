"""The reports: their numbers, links, order, dates and exports."""

import csv
import html
import io
import re
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from bridge.models import Agent
from bridge.records import TEST_CALL_PREFIX, ResetRecord
from dashboard.reports import report
from dashboard.reports.dates import Days
from monitoring.figures import rollups
from monitoring.ingest.store import store
from monitoring.models import Call, Objective
from tests.records import at, call_record, epoch, moment_record, outage_record

DAY = 86_400
NOW = 8 * DAY  # The calls are in the week of Monday 1 June 2026, and this is in the next.
WEEK = {"week": "2026-06-03"}
ODD = '=<b>"銀座" & co'


@pytest.fixture
def viewer(viewer, monkeypatch):
    monkeypatch.setattr(timezone, "now", lambda: at(NOW))
    return viewer


@pytest.fixture
def abandoned(db):
    """Stores ten calls of one agent and one of another, and returns the one that was abandoned."""
    usage = {"model": "gpt-realtime", "input_tokens": 250_000}
    tool = {"required_tool": "book", "caller_turns": 3}
    good = [call_record(0, 60, missed_tool=n == 0, **usage, **tool) for n in range(8)]
    abandoned = call_record(0, 60, outcome="abandoned", **usage)
    store(
        [
            *good,
            abandoned,
            call_record(0, 60, outcome="caller_gone", input_tokens=1),
            call_record(0, 60, id=f"{TEST_CALL_PREFIX}1", outcome="lost", **usage),
            call_record(0, 60, agent_name=ODD, model="ours", input_tokens=1),
            outage_record(good[0], 5, 2),
            outage_record(abandoned, 55, 5, "abandoned"),
            ResetRecord("r", epoch(30), good[0].id, True, ""),
            moment_record(good[0], 9, "reply", length=0.9),
        ]
    )
    return abandoned


def table(client, name="agents", **query):
    text = client.get(f"/reports/{name}.csv", query).content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def cells(page, heading):
    row = re.search(f'<th scope="row">{re.escape(heading)}</th>(.*?)</tr>', page)[1]
    return re.findall("<td.*?</td>", row)


def test_numbers_are_the_same_from_records_and_from_roll_ups(viewer, abandoned):
    Objective.objects.create(agent=Agent.objects.get(), served_percent=80)
    from_records = table(viewer, **WEEK)
    rollups.roll_up(at(2 * DAY), timedelta(days=400))
    odd, default, total = rows = table(viewer, **WEEK)
    assert rows == from_records
    assert default == {
        "agent": "Default",
        "from": "2026-06-01 03:00:00+00:00",
        "until": "2026-06-08 00:00:00+00:00",
        "calls": "10",
        "served_rate": "0.888889",
        "unserved_calls": "1",
        "objective": "0.8",
        "error_budget_left": "0.444444",
        "disconnect_rate": "0.2",
        "reconnect_success_rate": "0.5",
        "mean_recovery_seconds": "2",
        "session_resets": "1",
        "p95_reply_seconds": "0.99",
        "missed_tool_rate": "0.125",
        "cost_usd": "9",
        "unpriced_calls": "1",
    }
    assert (odd["agent"], odd["cost_usd"], odd["p95_reply_seconds"]) == (f"'{ODD}", "unknown", "")
    assert (total["agent"], total["calls"], total["error_budget_left"]) == ("", "11", "-2.333333")
    [week] = table(viewer, "weeks", **WEEK)
    assert (week["abandonment_rate"], week["mean_recovery_seconds"]) == ("0.090909", "2")


def test_page_says_what_is_unknown_and_links_to_the_calls(viewer, abandoned):
    page = viewer.get("/reports/", WEEK).text
    assert "<b>" not in page
    _, served, _, budget, *_, cost = cells(page, "Default")
    assert ("88.89%" in served, "missed" in budget, "over $9.00" in cost) == (True, True, True)
    assert "unknown" in cells(page, html.escape(ODD))[-1]
    assert "The cost of 2 calls is unknown, because there is no price for ours, and no" in page

    def behind(cell):
        listed = viewer.get(html.unescape(re.search('href="(.*?)"', cell)[1])).text
        return set(re.findall(r"/calls/(CA\d+)/", listed))

    assert behind(served) == {abandoned.id}
    assert behind(cells(page, html.escape(ODD))[0]) == {Call.objects.get(agent_name=ODD).id}


@pytest.mark.parametrize(
    ("sort", "first"),
    [
        ("-agent", "Default"),
        ("calls", f"'{ODD}"),
        ("cost_usd", "Default"),
        ("-cost_usd", "Default"),
    ],
)
def test_sorting_leaves_no_data_last(viewer, abandoned, sort, first):
    assert table(viewer, sort=sort, **WEEK)[0]["agent"] == first


def test_days_are_those_of_the_zone(viewer):
    store([call_record(0, 60), call_record(0, DAY / 2 - 1), call_record(0, DAY / 2)])
    day = {"from": "2026/6/1", "to": "２０２６-06-01"}
    assert table(viewer, **day)[-1]["calls"] == "3"
    assert table(viewer, **day, tz="Asia/Tokyo")[-1]["calls"] == "2"
    spring = Days.week(date(2026, 3, 8), ZoneInfo("America/New_York"))
    assert spring.span.length == timedelta(days=7, hours=-1)


@pytest.mark.parametrize(
    ("query", "notes", "previous", "following"),
    [
        ({}, "This week is not over yet. The report runs to 9 Jun", "week=2026-06-01", None),
        ({"week": "2026-W23"}, "from before 1 Jun 2026 at 03:00, so the", None, "week=2026-06-08"),
        ({"month": "2026-05"}, "so there is nothing to report", None, "month=2026-06"),
        ({"from": "2026-05-01", "to": "2026-05-31"}, "nothing to report", None, "month=2026-06"),
        ({"month": "2999-12"}, "This month has not begun", "month=2999-11", None),
        (
            {"from": "2026-06-03", "to": "2026-06-04"},
            "",
            "from=2026-06-01&to=2026-06-02",
            "from=2026-06-05&to=2026-06-06",
        ),
    ],
)
def test_report_says_what_it_does_not_cover(viewer, abandoned, query, notes, previous, following):
    context = viewer.get("/reports/", query).context
    assert notes in " ".join(context["notes"]) if notes else context["notes"] == []
    links = [context[name] or None for name in ("previous", "next")]
    assert links == [each and f"/reports/?{each}" for each in (previous, following)]


def test_report_of_a_new_install(viewer):
    assert "No call is stored yet." in viewer.get("/reports/").text
    assert table(viewer) == table(viewer, "weeks") == []


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ({"week": "2026-02-30"}, "Week: “2026-02-30” is not a date"),
        ({"month": "9999-12"}, "Enter one such as 2026-06."),
        ({"from": "6/1/2026"}, "From: “6/1/2026” is not a date"),
        ({"from": "2026-06-02", "to": "2026-06-01"}, "The last day is before the first."),
        ({"to": "2026-06-01"}, "Enter the first day too."),
        ({"month": "2026-06", **WEEK}, "Choose only one"),
        ({"tz": "Tokyo"}, "is not a time zone"),
        ({"sort": "price"}, "Sort by one of agent, calls"),
    ],
)
def test_wrong_input_is_explained(viewer, query, reason):
    for path in ("/reports/", "/reports/agents.csv"):
        response = viewer.get(path, query)
        assert (response.status_code, reason in response.text) == (400, True)


def test_report_waits_for_roll_ups_that_are_far_behind(viewer, abandoned, monkeypatch):
    monkeypatch.setattr(report, "MOST_UNSUMMED_CALLS", 5)
    response = viewer.get("/reports/", WEEK)
    assert (response.status_code, "still being summed" in response.text) == (503, True)
    rollups.roll_up(at(DAY), timedelta(days=400))
    assert viewer.get("/reports/", WEEK).status_code == 200


def test_reports_need_a_login(client, db):
    assert {client.get(f"/reports/{path}").status_code for path in ("", "weeks.csv")} == {302}
