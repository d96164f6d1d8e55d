"""What the caller hears, and what is recorded, when a session is lost."""

import pytest

from bridge.call import commands, events
from bridge.call.events import Failure, Remedy
from tests.bridge.call.rig import ABORT, CLOSE, REFUSED, SPEECH, START, Rig


def test_session_is_replaced_before_the_caller_notices():
    rig = Rig.greeted()
    rig.caller_says("My name is on the booking.")
    rig.answer(1, "Thank you.")
    rig.wait(2)
    rig.forget()
    rig.provider(CLOSE)
    rig.wait(0.5)
    rig.session_ready()
    rig.wait(10)
    assert rig.sounds == []
    assert len(rig.sent(commands.AddMessage)) == 1
    assert 'Caller: "My name is on the booking."\nYou: "Thank you."' in rig.context
    assert not rig.sent(commands.CreateResponse)
    assert rig.speech_seconds(2) == 0
    [outage] = rig.outages
    assert (outage.leg, outage.cause, outage.result) == ("model", "close_1011", "recovered")
    assert outage.recovery_seconds == pytest.approx(0.5)


def test_slow_replacement_brings_music_then_one_apology_then_the_answer():
    rig = Rig.greeted()
    rig.caller_says("A table for two.")
    rig.provider(CLOSE)
    rig.wait(0.69)
    assert not rig.sent(commands.Play)
    rig.wait(2.31)
    assert rig.record.activity == "on_hold"
    assert sum(len(play.audio) for play in rig.sent(commands.Play)) < (2.3 + 0.6) * 8000
    rig.session_ready()
    rig.wait(1.9)
    assert 2 not in rig.appended
    assert "do not apologise" in rig.context
    rig.wait(0.2)
    assert rig.speech_seconds(2) == 1
    rig.caller_says("A table for two.", seconds=0)
    rig.answer(1, "For when?")
    rig.wait(5)
    assert rig.sounds == ["hold", "apology", "answer"]
    assert "A table for two" not in rig.context
    assert [text for _, text in rig.transcript].count("A table for two.") == 1
    assert rig.outages[0].recovery_seconds == pytest.approx(3)


def test_recovery_time_runs_from_the_last_sign_of_life():
    rig = Rig.greeted()
    rig.provider(events.SignOfLife())
    rig.wait(0.3)
    rig.provider(ABORT)
    rig.wait(0.2)
    rig.session_ready()
    assert rig.outages[0].recovery_seconds == pytest.approx(0.5)


def test_session_drops_in_mid_answer():
    rig = Rig.greeted()
    rig.caller_says("When are you open?")
    rig.answer(2, "We open at six and we close at eleven at night", done=False)
    rig.wait(0.5)
    rig.provider(CLOSE)
    rig.wait(0.5)
    rig.session_ready()
    assert 'You: "We open at six and" (the caller heard no more)' in rig.context
    rig.wait(1.9)
    assert not rig.sent(commands.CreateResponse)
    rig.wait(0.2)
    assert rig.sent(commands.CreateResponse) == [commands.CreateResponse(2)]
    assert not rig.sent(commands.TruncateItem)
    assert rig.sounds == ["answer", "apology"]


def test_session_drops_in_mid_answer_before_the_question_was_transcribed():
    rig = Rig.greeted()
    rig.caller_says(None)
    rig.answer(0.5, done=False)
    rig.provider(CLOSE)
    rig.session_ready()
    rig.wait(2.1)
    assert rig.speech_seconds(2) == 1


def test_a_finished_answer_that_is_still_playing_hides_the_outage():
    rig = Rig.greeted()
    rig.answer(6)
    rig.provider(CLOSE)
    rig.wait(3)
    rig.session_ready()
    rig.wait(5)
    assert (rig.sounds, len(rig.heard)) == (["answer"], 6 * 8000)


def test_caller_interrupts_an_answer_of_the_old_session():
    rig = Rig.greeted()
    rig.answer(6)
    rig.provider(CLOSE)
    rig.session_ready()
    rig.wait(1)
    rig.starts_speaking()
    assert rig.sent(commands.Clear)
    assert not rig.sent(commands.TruncateItem | commands.DeleteItem)


def test_speech_survives_a_long_wait_on_hold():
    rig = Rig.greeted()
    rig.caller_says("It is a long story.", seconds=8)
    rig.provider(CLOSE)
    for _ in range(3):
        rig.wait(4)
        rig.provider(REFUSED)
    rig.wait(1, SPEECH)
    rig.session_ready()
    rig.wait(2.1)
    assert rig.speech_seconds(rig.session) == 9


def test_replayed_speech_survives_a_second_drop():
    rig = Rig.greeted()
    rig.provider(CLOSE)
    rig.wait(0.6, SPEECH)
    rig.session_ready()
    rig.wait(0.7)
    rig.provider(events.SignOfLife(), CLOSE)
    rig.wait(0.3)
    rig.session_ready()
    assert rig.speech_seconds(3) == 0.6


def test_new_session_speaks_unprompted():
    rig = Rig.greeted()
    rig.provider(CLOSE)
    rig.session_ready()
    response, _ = rig.answer(1, "Hello, how can I help?")
    rig.wait(3)
    assert rig.sounds == []
    assert rig.sent(commands.CancelResponse) == [commands.CancelResponse(2, response)]


def test_session_drops_again_during_the_apology():
    rig = Rig.greeted()
    rig.provider(CLOSE)
    rig.wait(1)
    rig.session_ready()
    rig.wait(0.5)
    rig.provider(CLOSE)
    rig.wait(1)
    rig.session_ready()
    rig.wait(5)
    assert rig.sounds == ["hold", "apology"]
    assert rig.heard.count(b"s") == 16000


@pytest.mark.parametrize(("heard_seconds", "greets_again"), [(0, True), (0.5, False)])
def test_session_drops_around_the_greeting(heard_seconds, greets_again):
    rig = Rig()
    rig.stream_starts()
    rig.session_ready()
    rig.answer(heard_seconds * 2, "Hello there, how can I help?", done=False)
    rig.wait(heard_seconds)
    rig.provider(CLOSE)
    rig.session_ready()
    assert ("In your first reply only" in rig.context) is greets_again


def test_old_session_is_ignored():
    rig = Rig.greeted()
    rig.provider(CLOSE)
    rig.session_ready()
    rig.answer(1, session=1)
    rig.provider(CLOSE, session=1)
    assert (rig.sent(commands.Play), rig.open, len(rig.outages)) == ([], {2}, 1)


def test_retries_belong_to_one_outage_and_end_in_the_last_resort():
    rig = Rig.greeted()
    rig.provider(CLOSE)
    dropped_at = rig.now
    for _ in range(300):
        rig.provider(REFUSED)
        rig.wait(0.1)
    assert rig.sounds == ["hold", "goodbye"]
    assert 8 <= len(rig.sent(commands.OpenSession)) <= 18
    [outage] = rig.outages
    assert (outage.result, outage.ended_at) == ("failed", pytest.approx(dropped_at + 20))
    assert (rig.record.outcome, rig.record.cause) == ("lost", "http_503")
    assert rig.sent(commands.Finish) == [commands.Finish()]
    assert (rig.open, rig.call.deadline) == (set(), None)


def test_retries_are_jittered():
    def second_retry_at(seed):
        rig = Rig.greeted(seed=seed)
        rig.provider(CLOSE)
        rig.provider(REFUSED)
        return rig.call.deadline

    assert len({second_retry_at(seed) for seed in range(20)}) == 20


def test_sessions_that_drop_just_after_each_restore_use_up_the_budget():
    rig = Rig.greeted()
    for _ in range(400):
        rig.session_ready()
        rig.wait(0.1)
        if rig.record.activity == "talking":
            rig.provider(CLOSE)
    assert rig.record.outcome == "lost"
    assert rig.sounds[-1] == "goodbye"


def test_drops_far_apart_never_use_up_the_budget():
    rig = Rig.greeted()
    for _ in range(8):
        rig.provider(CLOSE)
        rig.wait(4)
        rig.session_ready()
        rig.wait(30)
    assert [outage.result for outage in rig.outages] == ["recovered"] * 8


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (events.SessionError(Failure("invalid_api_key", remedy=Remedy.GIVE_UP)), "invalid_api_key"),
        (events.SessionConfigured(ulaw_both_ways=False), "configuration_refused"),
        (events.SessionError(Failure("x", remedy=Remedy.NONE), True), "configuration_refused"),
    ],
)
def test_first_session_fails_for_good(refusal, cause):
    rig = Rig(transfer_number="+12025550199")
    rig.stream_starts()
    rig.provider(events.SessionCreated(), refusal)
    rig.wait(2)
    assert (rig.sounds, rig.session, rig.appended) == (["transfer"], 1, {})
    assert [(o.cause, o.result, o.started_at) for o in rig.outages] == [(cause, "failed", START)]
    assert rig.sent(commands.Finish) == [commands.Finish("+12025550199")]
    assert rig.record.outcome == "lost"


def test_configuration_is_never_confirmed():
    rig = Rig()
    rig.stream_starts()
    for _ in range(30):
        rig.provider(events.SessionCreated())
        rig.wait(1)
    assert (rig.record.outcome, rig.appended) == ("lost", {})
    assert rig.outages[0].cause == "configuration_timeout"


def test_slow_first_session_is_no_outage():
    rig = Rig()
    rig.stream_starts()
    rig.wait(4)
    rig.session_ready()
    rig.answer(1)
    rig.wait(2)
    assert (rig.sounds, rig.outages) == (["hold", "answer"], [])


def test_provider_ignores_a_turn_and_no_rival_can_be_opened():
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    asked_at = rig.now
    rig.wait(8.1)
    rig.session_ready()
    [outage] = rig.outages
    assert (outage.cause, outage.started_at) == ("no_reply", asked_at)
    rig.wait(2.1)
    assert rig.sounds == ["hold", "apology"]
    assert rig.speech_seconds(rig.session) == 1


def test_responses_keep_failing():
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    for response in "abc":
        failed = events.ResponseDone(response, Failure("server_error", remedy=Remedy.NONE))
        rig.provider(events.ResponseStarted(response), failed)
        rig.wait(1.1)
    assert [outage.cause for outage in rig.outages] == ["server_error"]
