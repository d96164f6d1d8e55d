"""A call has one price, on its page, in the CSV, in the roll-ups and in the last hour's spend."""

import csv
import io
import random
import re
from datetime import date, timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from dashboard.calls import export
from dashboard.reports import report
from dashboard.reports.dates import Days
from monitoring import cost
from monitoring.figures import rollups
from monitoring.ingest.store import store
from monitoring.models import Call, Objective, Price
from tests.records import START, at, call_record

pytestmark = pytest.mark.django_db
DAY = 86_400
TOKENS = {
    "input_tokens": 10_000,
    "cached_tokens": 6000,
    "input_audio_tokens": 5000,
    "cached_audio_tokens": 4000,
    "output_tokens": 3000,
    "output_audio_tokens": 2000,
}
# 3,000 of text in, 2,000 cached, 1,000 out, and 1,000 of audio in, 4,000 cached, 2,000 out.
ON_MINI = (3000 * 0.6 + 2000 * 0.06 + 1000 * 2.4 + 1000 * 10 + 4000 * 0.3 + 2000 * 20) / 1e6
MINI = "gpt-realtime-2.1-mini"


def cost_of(end=10, **fields):
    store([call := call_record(end - 10, end, **fields)])
    return cost.cost_usd(Call.objects.get(id=call.id))


@pytest.mark.parametrize(
    ("fields", "dollars"),
    [
        (TOKENS | {"model": MINI}, ON_MINI),
        (TOKENS | {"model": f"{MINI}-2026-07-01", "transcription_model": "unused"}, ON_MINI),
        ({"transcription_model": "gpt-transcribe", "transcription_seconds": 120}, 0.009),
        ({"transcription_model": "gpt-4o-transcribe", "transcription_tokens": 2000}, 0.005),
        ({"model": "unpriced"}, 0),
        (TOKENS, None),
        (TOKENS | {"model": "gpt-realtime-9"}, None),
        (TOKENS | {"model": MINI, "transcription_model": "x", "transcription_seconds": 1}, None),
    ],
)
def test_cost_of_a_call(fields, dollars):
    assert cost_of(**fields) == (dollars and pytest.approx(dollars))


def test_price_holds_from_its_local_day_and_blanks_stay_built_in(settings):
    settings.TIME_ZONE = "Asia/Tokyo"  # START is noon there.
    Price.objects.create(model=MINI, since=date(2026, 6, 2), audio_output=30)
    snapshot = TOKENS | {"model": f"{MINI}-2026-07-01"}
    assert cost_of(DAY / 2 - 1, **snapshot) == pytest.approx(ON_MINI)
    assert cost_of(DAY / 2, **snapshot) == pytest.approx(ON_MINI + 0.02)
    Price.objects.create(model=snapshot["model"], since=date(2026, 6, 3), audio_output=0)
    assert cost_of(DAY, **snapshot) == pytest.approx(ON_MINI + 0.02)
    assert cost_of(2 * DAY, **snapshot) == pytest.approx(ON_MINI - 0.04)


def test_every_surface_agrees_before_and_after_a_model_is_priced(rf):
    dice, now, zone = random.Random(1), at(2 * DAY), timezone.get_default_timezone()
    models = ["", MINI, "gpt-realtime-2025-08-28", "Ours: 50%'"]
    store(
        [
            call_record(
                end - 10,
                end,
                agent_name=dice.choice("AB"),
                model=dice.choice(models),
                transcription_model=dice.choice(["whisper-1", "gpt-4o-transcribe", "x"]),
                transcription_seconds=dice.choice([0, 0, 7.5]),
                transcription_tokens=dice.choice([0, 0, 90]),
                **dice.choice([TOKENS, TOKENS, {}, {"cached_tokens": 5, "input_tokens": 3}]),
            )
            for end in range(10, 2 * DAY, 1500)
        ]
    )
    rollups.roll_up(now, timedelta(days=400))

    def unpriced():
        prices = cost.Prices.load()
        each = {call.id: cost.cost_usd(call, prices) for call in Call.objects.all()}
        file = b"".join(export.response(rf.get("/"), Call.objects.all(), False, zone))
        cells = {r["sid"]: r["cost_usd"] for r in csv.DictReader(io.StringIO(file.decode()[1:]))}
        exported = {sid: None if cell == "unknown" else float(cell) for sid, cell in cells.items()}
        assert exported == pytest.approx(each, abs=2e-6)
        known = [dollars for dollars in each.values() if dollars is not None]
        week = report.read(Days.week(START.date(), zone), now)
        for total in (week.total.cost, cost.of_calls_since(START, now)[None]):
            assert total.dollars == pytest.approx(sum(known), abs=1e-4)
            assert total.unpriced_calls == len(each) - len(known)
        return len(each) - len(known)

    before = unpriced()
    rates = dict.fromkeys(cost.VOICE_METERS, 7)
    Price.objects.create(model=models[-1], since=date(2026, 6, 2), **rates)
    Price.objects.create(model="gpt-realtime", since=date(2026, 6, 3), audio_input=1)
    Price.objects.create(model="x", transcription_time=0.01)
    assert 0 < unpriced() < before


def test_admin_prices_a_model_that_calls_have_used(admin_client):
    assert cost_of(model="Ours", **TOKENS) is None
    rollups.roll_up(at(60), timedelta(days=400))
    url = "/admin/monitoring/price/"
    assert "add/?model=Ours" in admin_client.get(url).text

    def add(**fields):
        return admin_client.post(url + "add/", {"model": " Ours "} | fields).text

    rates = dict.fromkeys(cost.VOICE_METERS, " $1.00")
    assert "at least one price" in add()
    assert "has no built-in price" in add(audio_input="3")
    assert "Enter a number" in add(**rates | {"text_input": "nan"})
    assert "greater than or equal to 0" in add(**rates | {"text_input": "-1"})
    add(**rates)
    assert "already has a price with no date" in add(**rates, model="OURS")
    assert cost.cost_usd(Call.objects.get()) == pytest.approx(0.013)
    assert "add/?model=" not in admin_client.get(url).text


def test_admin_sets_one_objective_for_all_agents(admin_client):
    def add(percent):
        return admin_client.post("/admin/monitoring/objective/add/", {"served_percent": percent})

    assert "no error budget" in add("100").text
    assert "such as 99.5" in add("0.99").text
    add("99.5 %")
    assert "already has an objective" in add("98").text
    assert str(Objective.objects.get()) == "99.5% for all agents"


def test_objective_of_an_agent_that_an_earlier_release_deleted_is_not_listed(admin_client):
    Objective.objects.create(agent_id=12345, served_percent=91)
    Objective.objects.create(served_percent=92)
    page = admin_client.get("/admin/monitoring/objective/").text
    assert ("91%" in page, "92%" in page) == (False, True)


def test_manual_lists_the_built_in_prices():
    manual = (Path(__file__).parents[2] / "docs/reports.md").read_text()
    listed = {
        name: [float(number) for number in re.findall(r"\$([\d.]+)", cells)]
        for names, cells in re.findall(r"^\| (`(?:gpt|whisper).*?`) \|(.*)", manual, re.MULTILINE)
        for name in re.findall("`(.*?)`", names)
    }
    assert listed == {name: list(rates.values()) for name, rates in cost.BUILT_IN.items()}
