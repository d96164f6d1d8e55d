"""How a call ends, and what a lost stream is taken to mean."""

from itertools import permutations

import pytest

from bridge.call import commands, events
from bridge.records import CallRecord
from tests.bridge.call.rig import CLOSE, SPEECH, START, Rig

STOP, CLOSED, HUNG_UP = events.StreamStopped(), events.StreamClosed(), events.HungUp()
ERROR, ACTION = events.StreamFailed(1), events.ResumeAsked()
EVIDENCE = [
    [*order]
    for size in range(1, 6)
    for order in permutations([STOP, CLOSED, HUNG_UP, ERROR, ACTION], size)
    if order != (ACTION,)
]


@pytest.mark.parametrize("in_model_outage", [False, True])
def test_verdict_depends_on_what_arrives_and_never_on_its_order(in_model_outage):
    for evidence in EVIDENCE:
        rig = Rig.greeted()
        if in_model_outage:
            rig.provider(CLOSE)
        for event in evidence:
            rig.twilio(event)
            rig.wait(0.5)
        rig.frames = False
        rig.wait(10)
        if in_model_outage:
            expected = "abandoned", [("model", "abandoned")]
        elif ERROR not in evidence and (STOP in evidence or HUNG_UP in evidence):
            expected = "completed", []
        else:
            expected = "caller_gone", [("caller", "caller_gone")]
        assert (rig.record.outcome, [(o.leg, o.result) for o in rig.outages]) == expected, evidence
        assert (rig.open, rig.call.deadline) == (set(), None)


def test_hang_up_is_recorded_at_once():
    rig = Rig.greeted()
    rig.twilio(STOP)
    assert (rig.record.outcome, rig.open, rig.call.in_progress) == ("completed", set(), False)


@pytest.mark.parametrize("evidence", [[STOP], [CLOSED, ERROR], [STOP, ERROR, CLOSED], []])
def test_new_stream_corrects_any_verdict(evidence):
    rig = Rig.greeted()
    for event in evidence:
        rig.twilio(event)
    rig.stream_starts()
    rig.session_ready()
    rig.twilio(ERROR)  # about the old stream
    assert (rig.record.outcome, rig.record.ended_at, rig.record.activity) == (
        "active",
        None,
        "talking",
    )
    assert [(o.leg, o.result) for o in rig.outages] == [("caller", "recovered")]


@pytest.mark.parametrize(("evidence", "asks"), [([], 3), ([ACTION], 0), ([HUNG_UP], 0)])
def test_twilio_is_asked_only_when_it_has_said_nothing(evidence, asks):
    rig = Rig.greeted()
    for event in (CLOSED, *evidence):
        rig.twilio(event)
    rig.wait(9.5)
    assert len(rig.sent(commands.AskTwilio)) == asks


def test_caller_who_is_there_and_cannot_be_reached_is_lost_and_not_gone():
    rig = Rig.greeted()
    rig.twilio(CLOSED)
    for _ in range(21):
        assert rig.record.outcome == "active" or rig.now > START + 60
        rig.twilio(events.StillThere())
        rig.wait(3)
    assert (rig.record.outcome, rig.outages[0].result) == ("lost", "failed")


def test_stream_without_frames_or_marks_is_replaced_after_eight_seconds():
    rig = Rig.greeted()
    rig.frames = rig.marks = False
    rig.wait(7.9)
    assert not rig.sent(commands.ReplaceStream)
    rig.wait(0.2)
    assert (len(rig.sent(commands.ReplaceStream)), rig.open) == (1, set())
    rig.stream_starts()
    rig.session_ready()
    [outage] = rig.outages
    assert (outage.cause, outage.recovery_seconds) == (
        "stream_silent",
        pytest.approx(8.1, abs=0.03),
    )


def test_quiet_line_is_left_alone_and_its_turns_still_end():
    rig = Rig.greeted()
    rig.starts_speaking()
    rig.wait(1, SPEECH)
    rig.frames, before = False, len(rig.appended[1])
    rig.wait(1)
    assert len(rig.appended[1]) - before >= 4000
    rig.provider(events.SpeechStopped(0))
    rig.answer(20)
    rig.wait(60)
    assert (rig.sent(commands.ReplaceStream), rig.outages) == ([], [])


def test_our_own_stall_is_not_blamed_on_the_stream():
    rig = Rig.greeted()
    rig.stall_our_own_loop(9)
    rig.wait(5)
    assert not rig.sent(commands.ReplaceStream)


def test_call_is_ended_at_two_hours():
    rig = Rig(now=START + 7195)
    rig.stream_starts()
    rig.session_ready()
    rig.answer(1)
    rig.wait(5.1)
    assert "time limit" in rig.context
    rig.answer(2)
    rig.starts_speaking()
    rig.wait(2.1, SPEECH)
    assert (rig.record.outcome, rig.record.cause) == ("completed", "call_too_long")


def test_unplayed_output_is_capped():
    rig = Rig.greeted()
    response, _ = rig.answer(400, done=False)
    assert sum(len(play.audio) for play in rig.sent(commands.Play)) == 300 * 8000
    assert rig.sent(commands.CancelResponse) == [commands.CancelResponse(1, response)]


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
    rig.stream_starts()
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
    # If the stream went to another node, that node's records win.
    assert {record.stream for record in rig.sent(CallRecord)} == {0}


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
    rig.stream_starts()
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
