"""A session that ignores the caller, and noise that only looks like ignored speech."""

import pytest

from bridge.call import commands, events
from tests.bridge.call.rig import CLOSE, REFUSED, SILENCE, SPEECH, Rig

HISS = b"\x40"  # a tenth as loud as speech


def ignored(rig, seconds=0.6, sound=SPEECH):
    """Plays a turn that the session does not report, and returns the time at which it ended."""
    rig.wait(seconds, sound)
    ended_at, sessions = rig.now, rig.session
    while rig.session == sessions and rig.now < ended_at + 5:
        rig.wait(0.02)
    return ended_at


def with_deaf_rivals(rig, seconds, sound):
    for _ in range(round(seconds / 0.5)):
        rig.wait(0.5, sound)
        if len(rig.open) == 2 and rig.session not in rig.appended:
            rig.session_ready()


@pytest.mark.parametrize("phase_seconds", [0, 0.25, 0.5, 0.75])
def test_rival_that_hears_the_turn_takes_over_without_a_sound(phase_seconds):
    rig = Rig.greeted()
    rig.wait(phase_seconds)
    ended_at = ignored(rig)
    assert rig.now - ended_at < 1.4
    rig.session_ready()
    assert (rig.open, rig.outages, rig.speech_seconds(2)) == ({1, 2}, [], 0.6)
    rig.wait(0.2)
    rig.provider(events.SpeechStarted("turn", 0), events.SpeechStopped(1400))
    rig.answer(1)
    rig.wait(5)
    assert (rig.open, rig.speech_seconds(2), rig.sounds) == ({2}, 0.6, ["answer"])
    assert [(o.cause, o.result) for o in rig.outages] == [("deaf", "recovered")]
    assert (len(rig.sent(commands.AddMessage)), rig.sent(commands.CreateResponse)) == (1, [])


def test_session_that_reports_the_speech_late_wins_the_race():
    rig = Rig.greeted()
    ignored(rig)
    rig.session_ready()
    rig.caller_says("Hello?", 0, session=1)
    rig.answer(1, session=2)
    assert (rig.open, rig.outages, rig.sent(commands.Play)) == ({1}, [], [])


def test_stalled_network_starts_no_race():
    rig = Rig.greeted()
    rig.provider(events.SignOfLife())
    rig.pongs = False
    rig.wait(2.4, SPEECH)
    rig.pongs = True
    rig.caller_says("Hello?")
    assert rig.session == 1


def test_provider_that_answers_no_pings_can_be_found_deaf():
    rig = Rig(speaks_first=False)
    rig.pongs = False
    rig.stream_starts()
    rig.session_ready()
    ignored(rig)
    assert rig.open == {1, 2}


def test_rival_is_dropped_if_the_conversation_moves_on_meanwhile():
    rig = Rig.greeted()
    rig.calls_tool()
    ignored(rig)
    rig.session_ready()
    rig.tool_returns()
    rig.answer(0.25, session=1)
    assert rig.open == {1, 3}
    rig.session_ready()
    assert "Reference R1" in rig.context
    rig.provider(events.SpeechStarted("turn", 0))
    assert (rig.open, rig.speech_seconds(3)) == ({3}, 0.6)


def test_rival_that_cannot_be_opened_costs_the_call_nothing():
    rig = Rig.greeted()
    ignored(rig, sound=HISS)
    for _ in range(20):
        rig.provider(REFUSED)
        rig.wait(1)
    assert (rig.open, rig.outages, rig.sounds) == ({1}, [], [])


def test_ten_noisy_minutes_cost_few_sessions_and_hide_no_speech():
    rig = Rig.greeted(idle_after_seconds=6000)
    with_deaf_rivals(rig, 600, HISS)
    assert (rig.session - 1, rig.open, rig.outages, rig.sounds) == (6, {1}, [], [])
    ignored(rig)
    assert len(rig.open) == 2


def test_deaf_session_that_then_drops_has_its_speech_replayed():
    rig = Rig.greeted()
    ignored(rig, 6)
    rig.provider(CLOSE, session=1)
    rig.session_ready()
    assert rig.speech_seconds(rig.session) == 6


def test_caller_who_speaks_over_a_deaf_sessions_goodbye_is_not_hung_up_on():
    rig = Rig.greeted()
    rig.calls_tool("end_call", after_speaking=2)
    rig.wait(0.5)
    ignored(rig)
    rig.session_ready()
    rig.caller_says("Wait!", 0)
    rig.answer(1)
    rig.wait(5)
    assert (rig.record.outcome, rig.open) == ("active", {2})


@pytest.mark.parametrize("sound", [SILENCE, HISS])
def test_call_on_a_noisy_line_still_ends(sound):
    rig = Rig.greeted()
    rig.calls_tool("end_call", after_speaking=2)
    with_deaf_rivals(rig, 6, sound)
    assert (rig.record.outcome, rig.outages) == ("completed", [])


def test_deafness_in_a_long_turn_is_dated_from_when_it_showed():
    rig = Rig.greeted()
    rig.starts_speaking()
    ignored(rig, 15)
    rig.session_ready()
    rig.provider(events.SpeechStarted("turn", 0))
    assert rig.outages == []
    rig.provider(events.SpeechStopped(15_500))
    assert (rig.outages[0].recovery_seconds < 2, rig.speech_seconds(2)) == (True, 15)


def test_noise_does_not_hide_a_turn_that_never_ends():
    rig = Rig.greeted()
    with_deaf_rivals(rig, 2, SPEECH)
    with_deaf_rivals(rig, 4, SILENCE)
    assert (rig.session, rig.open) == (2, {1})
    rig.starts_speaking(session=1)
    ended_at = ignored(rig)
    assert (rig.open, rig.now - ended_at < 2.5) == ({1, 3}, True)


def test_turn_whose_end_no_session_reports_does_not_make_the_callers_voice_noise():
    rig = Rig.greeted()
    rig.starts_speaking()
    ignored(rig)
    rig.session_ready()
    rig.wait(2.6)
    rig.provider(events.SpeechStopped(4000), session=1)
    rig.answer(1, session=1)
    rig.wait(2)
    assert rig.open == {1}
    ignored(rig)
    assert len(rig.open) == 2


def test_hiss_does_not_hide_a_turn_that_never_ends():
    rig = Rig.greeted()
    rig.starts_speaking()
    rig.wait(0.6, SPEECH)
    rig.wait(2.4, HISS)
    assert rig.open == {1, 2}


def test_caller_who_drops_their_voice_in_a_long_turn_keeps_their_session():
    rig = Rig.greeted()
    rig.starts_speaking()
    rig.wait(1, SPEECH)
    with_deaf_rivals(rig, 30, HISS)
    assert (rig.session, rig.open, rig.outages, rig.sounds) == (3, {1}, [], [])
    after_a_turn(rig).starts_speaking(session=1)
    ended_at = ignored(rig)
    assert (rig.open, rig.now - ended_at < 2.5) == ({1, 4}, True), "the next turn is watched again"


def after_a_turn(rig):
    rig.caller_says("A table, please.", session=1)
    rig.answer(1, session=1)
    rig.wait(2)
    return rig


def test_voice_is_measured_after_the_padding():
    rig = Rig.greeted(prefix_padding_ms=1000)
    rig.starts_speaking()
    rig.wait(1, HISS)
    rig.wait(0.6, SPEECH)
    rig.wait(2.4, HISS)
    assert rig.open == {1, 2}


def test_hiss_costs_a_talking_caller_no_more_sessions_than_a_silent_one():
    rig = Rig.greeted(idle_after_seconds=6000)
    for _ in range(30):
        with_deaf_rivals(after_a_turn(rig), 15, HISS)
    assert (rig.session - 1, rig.outages) == (6, [])


@pytest.mark.parametrize(("is_heard_once_more", "seconds"), [(True, 2), (False, 17)])
def test_noise_as_loud_as_the_caller_hides_them_only_briefly(is_heard_once_more, seconds):
    rig = after_a_turn(Rig.greeted(idle_after_seconds=6000))
    with_deaf_rivals(rig, 130, SPEECH)
    with_deaf_rivals(rig, 5, SILENCE)
    if is_heard_once_more:
        after_a_turn(rig)
    sessions = rig.session
    with_deaf_rivals(rig, seconds, SPEECH)
    assert rig.session > sessions
