"""Planned changes of session."""

from bridge.call import commands, events
from bridge.call.model.reset import ResetPlan
from tests.bridge.call.rig import CLOSE, REFUSED, SPEECH, Rig


def test_reset_waits_for_the_end_of_the_turn():
    rig = Rig.greeted(reset_after_seconds=10)
    rig.wait(7)
    rig.caller_says("A table for two.", seconds=2, session=1)
    rig.session_ready()
    assert (rig.open, rig.record.activity) == ({1, 2}, "resetting")
    rig.answer(2, "For when?", session=1)
    rig.wait(1.9)
    assert rig.open == {1, 2}
    rig.wait(0.2)
    assert (rig.open, rig.outages, rig.sounds) == ({2}, [], ["answer"])
    assert [reset.done for reset in rig.resets] == [True]
    assert 'You: "For when?"' in rig.context
    assert not rig.sent(commands.CreateResponse)


def test_word_that_begins_just_before_the_switch_is_not_lost():
    rig = Rig.greeted(reset_after_seconds=10)
    rig.wait(9)
    rig.wait(0.3, SPEECH)
    rig.provider(events.SignOfLife(), session=1)
    rig.session_ready()
    assert rig.speech_seconds(2) == 0.3


def test_failed_reset_keeps_the_old_session_and_tries_again():
    rig = Rig.greeted(reset_after_seconds=10)
    rig.wait(9)
    rig.provider(REFUSED)
    assert rig.open == {1}
    rig.wait(5.1)
    rig.session_ready()
    assert (rig.open, rig.outages) == ({3}, [])
    assert [(reset.done, reset.cause) for reset in rig.resets] == [(False, "http_503"), (True, "")]


def test_reset_is_forced_before_the_session_expires():
    rig = Rig(speaks_first=False)
    rig.stream_starts()
    rig.session_ready(expires_at=rig.now + 20)
    rig.wait(9)
    rig.starts_speaking()
    rig.wait(2, SPEECH)
    rig.session_ready()
    rig.wait(8, SPEECH)
    assert (rig.open, rig.outages, rig.sounds) == ({2}, [], [])
    assert rig.speech_seconds(2) == 10


def test_session_that_was_being_prepared_serves_an_outage():
    rig = Rig.greeted(reset_after_seconds=10)
    rig.wait(9)
    rig.provider(CLOSE, session=1)
    rig.session_ready()
    assert (rig.open, rig.resets, rig.outages[0].result) == ({2}, [], "recovered")


def test_plan_keeps_ahead_of_the_expiry():
    assert ResetPlan.for_session(900, 3600, 0).due_at == 900
    assert ResetPlan.for_session(900, 600, 0).due_at == 540
    assert ResetPlan.for_session(900, 20, 0).due_at == 10
    assert ResetPlan.for_session(900, -5, 0).due_at == 900
