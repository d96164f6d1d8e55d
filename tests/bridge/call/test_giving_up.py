"""What a caller was waiting for when they hung up, and what a call is stamped with."""

import pytest

from bridge.call import events
from bridge.call.checkpoint import decode, encode
from tests.bridge.call.rig import CLOSE, SILENCE, SPEECH, Rig


def hang_up(rig):
    rig.twilio(events.StreamStopped())
    return (
        rig.record.outcome,
        rig.record.waited_for,
        pytest.approx(rig.record.waited_seconds, abs=0.05),
    )


NO_WAIT = ("completed", "", 0)


def says_nothing(rig, by_choice):
    if by_choice:
        rig.calls_tool("wait_for_user", "{}")
    else:
        for response in ("empty", "empty again"):
            rig.provider(events.ResponseStarted(response), events.ResponseDone(response))


def test_a_greeting_is_waited_for_from_the_start_of_the_call():
    rig = Rig()
    rig.wait(0.5)
    rig.stream_starts()
    rig.session_ready()
    rig.wait(2)
    assert hang_up(rig) == ("completed", "greeting", 2.5)


def test_a_caller_can_give_up_before_any_stream_starts():
    rig = Rig()
    rig.wait(3)
    rig.twilio(events.HungUp())
    assert (rig.record.waited_for, rig.record.waited_seconds) == ("greeting", 3)


def test_nobody_waits_for_an_agent_that_does_not_speak_first():
    rig = Rig(speaks_first=False)
    rig.stream_starts()
    rig.session_ready()
    rig.wait(5)
    assert hang_up(rig) == NO_WAIT


@pytest.mark.parametrize("seconds", [1, 20])
def test_nobody_waits_during_an_answer_or_after_it(seconds):
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.wait(6)
    rig.answer(5)
    rig.wait(seconds)
    assert hang_up(rig) == NO_WAIT


def test_waits_add_up_across_a_hello_but_leave_out_the_callers_speech():
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.wait(2.5)
    rig.caller_says("Hello?", seconds=3)
    rig.wait(2)
    assert hang_up(rig) == ("completed", "reply", 4.5)


def test_pauses_in_a_long_speech_are_not_waits():
    rig = Rig.greeted()
    for _ in range(8):
        rig.caller_says("And another thing.")
        rig.wait(0.7)
    rig.starts_speaking()
    rig.wait(2, SPEECH)
    assert hang_up(rig) == NO_WAIT


def test_a_tool_is_waited_for_through_the_filler_and_the_music():
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.wait(0.5)
    rig.calls_tool()
    rig.wait(6)
    assert rig.sounds == ["filler", "hold"]
    assert hang_up(rig) == ("completed", "tool", 6.5)


def test_the_wait_for_a_tool_goes_on_until_its_result_is_spoken():
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.calls_tool(after_speaking=1)
    rig.wait(4)
    rig.tool_returns()
    rig.wait(2)
    assert hang_up(rig) == ("completed", "reply", 5)


def test_nobody_waits_for_a_tool_while_the_agent_or_the_caller_is_speaking():
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.calls_tool(after_speaking=5)
    rig.wait(5)
    rig.caller_says("Lovely. Thank you, I must run.", seconds=3)
    rig.wait(0.5)
    assert hang_up(rig) == ("completed", "tool", 0.5)


def test_the_wait_for_a_tool_starts_afresh_after_an_answer():
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.calls_tool()
    rig.wait(2)
    rig.caller_says("Is there parking?")
    rig.answer(2)
    rig.wait(3)
    assert hang_up(rig) == ("completed", "tool", 1)


def test_the_silence_after_a_noise_is_not_added_to_a_later_wait():
    rig = Rig.greeted()
    rig.caller_says("")
    says_nothing(rig, by_choice=False)
    rig.wait(9)
    rig.caller_says("Thanks, bye.")
    rig.wait(0.5)
    assert hang_up(rig) == ("completed", "reply", 0.5)


def test_a_noise_does_not_end_the_wait_for_a_result():
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.calls_tool(after_speaking=1)
    rig.wait(2)
    rig.tool_returns()
    rig.wait(2)
    rig.caller_says("")
    rig.wait(2)
    assert hang_up(rig) == ("completed", "reply", 5)


def test_a_turn_that_moved_to_another_node_without_its_words_is_waited_for():
    rig = Rig.greeted()
    rig.caller_says(None)
    moved = rig.moved()
    moved.session_ready()
    moved.wait(7)
    assert hang_up(moved) == ("completed", "reply", 5)  # The apology took 2 s.


@pytest.mark.parametrize("detection", ["server_vad", "semantic_vad"])
@pytest.mark.parametrize(
    ("sound", "expected"), [(SPEECH, ("completed", "reply", 5)), (SILENCE, NO_WAIT)]
)
def test_a_turn_that_the_session_never_ends_is_waited_for(detection, sound, expected):
    rig = Rig.greeted(turn_detection=detection)
    rig.starts_speaking()
    rig.wait(2, sound)  # A caller who is too quiet for us to hear may still be speaking.
    rig.wait(5.5)
    assert hang_up(rig) == expected


def test_an_answer_that_stops_halfway_is_waited_for():
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.answer(1, done=False)
    rig.wait(6)
    assert hang_up(rig) == ("completed", "reply", 5)


@pytest.mark.parametrize(
    ("words", "by_choice", "expected"),
    [
        ("Hold on.", True, NO_WAIT),
        ("", False, NO_WAIT),
        ("A table, please.", False, ("completed", "reply", 5)),
    ],
)
def test_a_silent_model_keeps_the_caller_waiting_unless_it_was_right(words, by_choice, expected):
    rig = Rig.greeted()
    rig.caller_says(words)
    says_nothing(rig, by_choice)
    rig.wait(5)
    assert hang_up(rig) == expected


def test_the_wait_outlives_a_session():
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.wait(2)
    rig.provider(CLOSE)
    rig.wait(0.3)
    rig.session_ready()
    rig.wait(3)
    assert hang_up(rig) == ("completed", "reply", 5.3)


def test_a_wait_is_forgotten_when_the_call_goes_on():
    rig = Rig.greeted()
    rig.caller_says("A table, please.")
    rig.wait(5)
    rig.twilio(events.StreamClosed())
    rig.stream_starts()
    rig.session_ready()
    rig.wait(2.5)
    rig.caller_says("A table, please.")
    rig.answer(1)
    rig.wait(2)
    assert hang_up(rig) == NO_WAIT


def stamp(rig):
    return rig.record.provider, rig.record.model, rig.record.release


def test_a_call_is_stamped_with_the_provider_that_first_served_it():
    rig = Rig(providers=2)
    rig.health[0].down = True
    rig.stream_starts()
    rig.session_ready()
    usage = events.Usage(input_tokens=100, cached_tokens=64, cached_audio_tokens=32)
    rig.provider(events.ResponseDone(rig.answer(1, done=False)[0], usage=usage))
    assert stamp(rig) == ("host1", "model1", "release1")

    moved = rig.moved()
    moved.session_ready()
    hang_up(moved)
    assert stamp(moved) == ("host1", "model1", "release2")
    assert moved.record.cached_audio_tokens == 32


def test_a_checkpoint_keeps_new_fields_where_the_first_release_does_not_look():
    checkpoint = Rig.greeted().checkpoint
    assert decode(encode(checkpoint)) == checkpoint
    assert "model0" not in encode(checkpoint).partition('"additions"')[0]
