"""Operators' orders, and the moments that make up a call's timeline."""

import pytest

from bridge.call import commands, events
from bridge.call.events import Order
from bridge.records import CallRecord, MomentRecord, OutageRecord, ResetRecord
from tests.bridge.call.rig import CLOSE, SPEECH, Rig

NUMBER = "+12025550199"


@pytest.mark.parametrize(
    ("order", "sound", "outcome", "to"),
    [(Order.END, b"g", "completed", ""), (Order.TRANSFER, b"t", "transferred", NUMBER)],
)
@pytest.mark.parametrize("in_an_outage", [False, True])
def test_caller_is_told_and_the_call_is_not_lost(order, sound, outcome, to, in_an_outage):
    rig = Rig.greeted(transfer_number=NUMBER)
    if in_an_outage:
        rig.provider(CLOSE)
        rig.wait(2)
    rig.twilio(order)
    rig.twilio(Order.END)
    rig.wait(2)
    record = rig.sent(CallRecord)[-1]
    assert rig.heard.endswith(sound * 8000)
    assert (record.outcome, record.cause) == (outcome, "operator")
    assert rig.sent(commands.Finish) == [commands.Finish(to)]


def test_transfer_with_no_number_leaves_the_call_alone():
    rig = Rig.greeted()
    rig.twilio(Order.TRANSFER)
    rig.wait(2)
    assert rig.sent(CallRecord)[-1].outcome == "active"
    assert [(each.kind, each.detail) for each in rig.sent(MomentRecord)] == [
        ("ignored", "transfer")
    ]


def test_abandoned_outage_ends_when_the_caller_left_and_not_when_that_was_known():
    rig = Rig.greeted()
    rig.provider(CLOSE)
    rig.wait(3)
    rig.twilio(events.StreamClosed())
    rig.wait(11)
    outage = rig.sent(OutageRecord)[-1]
    assert (outage.result, outage.ended_at - outage.started_at) == ("abandoned", pytest.approx(3))


def test_reset_does_not_wait_long_for_a_caller_who_never_stops():
    rig = Rig.greeted()
    rig.provider(events.SpeechStarted("long", 0))
    rig.twilio(Order.RESET)
    rig.session_ready()
    rig.wait(9, SPEECH)
    assert rig.sent(ResetRecord) == []
    rig.wait(1.1, SPEECH)
    assert [reset.done for reset in rig.sent(ResetRecord)] == [True]


def test_moments_of_a_reply_and_of_a_slow_recovery():
    rig = Rig.greeted()
    rig.provider(events.SpeechStarted("one", 0))
    rig.provider(events.SpeechStopped(500))
    rig.wait(0.6)
    rig.answer(0.2, "Yes.")
    rig.wait(1)
    rig.provider(CLOSE)
    rig.wait(2)
    rig.provider(events.SessionCreated())
    rig.wait(0.25)
    rig.provider(events.SessionConfigured(True))
    moments = [
        (m.kind, m.detail, m.seconds and round(m.seconds, 2)) for m in rig.sent(MomentRecord)
    ]
    assert moments == [
        ("reply", "", 0.6),
        ("session", "0", 0.25),
        ("prompt", "apology", None),
        ("hold", "", 1.55),
    ]
