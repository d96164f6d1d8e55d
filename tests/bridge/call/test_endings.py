import pytest

from bridge.call import commands, events
from bridge.call.records import CallRecord
from tests.bridge.call.rig import CLOSE, START, Rig


@pytest.mark.parametrize("evidence", [[], [events.StreamClosed()]])
def test_caller_hangs_up(evidence):
    rig = Rig.greeted()
    for event in (*evidence, events.HungUp(), events.StreamFailed(), events.StreamClosed()):
        rig.twilio(event)
    assert (rig.record.outcome, rig.outages, rig.open) == ("completed", [], set())
    assert rig.sent(commands.Finish) == [commands.Finish()]
    assert rig.call.deadline is None


def test_caller_hangs_up_on_hold():
    rig = Rig.greeted()
    rig.provider(CLOSE)
    rig.wait(2)
    rig.twilio(events.HungUp())
    assert (rig.record.outcome, rig.open) == ("abandoned", set())
    assert [(o.result, o.recovery_seconds) for o in rig.outages] == [("abandoned", None)]


def test_stream_closes_and_nothing_follows():
    rig = Rig.greeted()
    rig.frames = False
    rig.twilio(events.StreamClosed())
    assert rig.open == set()
    rig.wait(10)
    assert rig.record.outcome == "caller_gone"
    assert [(o.leg, o.result) for o in rig.outages] == [("caller", "caller_gone")]


def test_new_stream_goes_on_with_an_apology_and_no_greeting():
    rig = Rig.greeted()
    rig.frames = False
    rig.twilio(events.StreamClosed())
    rig.wait(0.4)
    rig.twilio(events.StreamStarted())
    rig.wait(0.3)
    rig.session_ready()
    assert rig.outages[0].recovery_seconds == pytest.approx(0.7, abs=0.02)
    rig.wait(5)
    assert rig.sounds == ["apology"]
    assert "Do not greet" in rig.context
    assert [(o.leg, o.result) for o in rig.outages] == [("caller", "recovered")]


def test_webhook_that_no_stream_follows():
    rig = Rig()
    rig.frames = False
    rig.wait(30)
    assert (rig.record.outcome, rig.record.cause, rig.session) == ("lost", "no_stream", 0)
    # If the stream went to another node, that node's records are the newer ones.
    assert {record.as_of for record in rig.sent(CallRecord)} == {START}


def test_caller_hangs_up_during_the_last_resort():
    rig = Rig.greeted()
    rig.twilio(events.Dismissed("shutdown"))
    rig.wait(0.2)
    rig.twilio(events.HungUp())
    assert (rig.record.outcome, rig.record.cause) == ("lost", "shutdown")


def test_last_resort_ends_even_if_its_mark_never_returns():
    rig = Rig.greeted()
    rig.marks = False
    rig.twilio(events.Dismissed("shutdown"))
    rig.wait(3.1)
    assert rig.sent(commands.Finish) == [commands.Finish()]


@pytest.mark.parametrize(("seconds", "outcome"), [(1, "completed"), (4.5, "abandoned")])
def test_caller_hangs_up_while_the_first_session_hangs(seconds, outcome):
    rig = Rig()
    rig.twilio(events.StreamStarted())
    rig.wait(seconds)
    rig.twilio(events.HungUp())
    assert (rig.record.outcome, len(rig.outages)) == (outcome, outcome == "abandoned")


@pytest.mark.parametrize("event", [events.HungUp(), events.Dismissed("shutdown")])
def test_words_that_were_never_answered_are_in_the_transcript(event):
    rig = Rig.greeted()
    rig.caller_says("My card was charged twice.")
    rig.provider(CLOSE)
    rig.twilio(event)
    rig.wait(2)
    assert rig.transcript[1:] == [("caller", "My card was charged twice.")]
