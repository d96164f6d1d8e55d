from datetime import timedelta

import pytest
from django.utils import timezone

from bridge.models import Agent, PhoneNumber
from bridge.twilio.account import Account
from monitoring import figures, missed
from monitoring.models import Call
from monitoring.store import store
from simulator import Twilio
from tests.records import call_record
from tests.threads import off_loop

OURS, SID = "+12025550100", "AC" + "1" * 32


def ago(minutes):
    return timezone.now() - timedelta(minutes=minutes)


def look(twilio):
    missed.find(Account("", SID, "token", twilio.api_url), timezone.now())
    return dict(Call.objects.values_list("id", "cause"))


@pytest.fixture
async def twilio(committing_db):
    def assign():
        Agent.objects.get().numbers.create(number=OURS)
        PhoneNumber.objects.update(assigned_at=ago(120))

    await off_loop(assign)
    async with Twilio(SID, "token", "http://127.0.0.1") as twilio:
        twilio.largest_page = 2
        yield twilio


async def test_ended_calls_that_we_lack_are_lost_once_with_their_cause(twilio):
    lacking = {
        twilio.add_past_call(OURS, status, ago(2)): f"never_reached_{status.replace('-', '_')}"
        for status in ("completed", "failed", "no-answer", "busy")
    }
    ours = twilio.add_past_call(OURS, "completed", ago(3))
    await off_loop(store, [call_record(0, 10, id=ours)])
    twilio.add_past_call(OURS, "completed", ago(121))
    twilio.add_past_call(OURS, "in-progress", ago(1))
    twilio.add_past_call(OURS, "completed", ago(1), direction="outbound-dial")
    twilio.add_past_call("+12025550101", "completed", ago(1))
    for _ in range(2):
        assert await off_loop(look, twilio) == lacking | {ours: ""}
    health = await off_loop(figures.health, 300, timezone.now())
    assert (health.calls, health.disconnect_rate) == (4, 1)


async def test_record_that_was_still_in_a_spool_corrects_it(twilio):
    sid = twilio.add_past_call(OURS, "completed", ago(2))
    await off_loop(look, twilio)
    await off_loop(store, [call_record(0, 10, id=sid)])
    assert await off_loop(look, twilio) == {sid: ""}
    assert await off_loop(lambda: Call.objects.get().outages.count()) == 0


async def test_nothing_is_skipped_for_an_api_error_or_a_call_that_was_still_up(twilio):
    sid = twilio.add_past_call(OURS, "completed", ago(100))
    twilio.add_past_call(OURS, "in-progress", ago(60))
    twilio.api_status = 500
    assert await off_loop(look, twilio) == {}
    twilio.api_status = None
    assert list(await off_loop(look, twilio)) == [sid]
    assert await off_loop(lambda: PhoneNumber.objects.get().listed_to) <= ago(60)


def test_number_typed_over_another_is_newly_assigned(db):
    number = Agent.objects.get().numbers.create(number=OURS)
    PhoneNumber.objects.update(assigned_at=ago(120))
    number.refresh_from_db()
    number.save()
    assert PhoneNumber.objects.get().assigned_at < ago(100)
    number.number = "+12025550101"
    number.save()
    assert PhoneNumber.objects.get().assigned_at > ago(1)
