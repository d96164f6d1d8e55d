"""Responses that are judged as a whole: preambles, several tools, and silence."""

import pytest

from bridge.call import commands, events
from tests.bridge.call.rig import CLOSE, SPEECH, Rig


def preamble(rig, *tools):
    response, item = f"response at {rig.now}", f"item at {rig.now}"
    rig.provider(events.Preamble(response, item), events.AnswerAudio(response, item, b"a" * 800))
    for tool in tools:
        rig.provider(events.ToolCalled(response, f"{response} {tool}", tool, '{"people":2}'))
    rig.provider(events.ResponseDone(response, has_words=True))
    rig.wait(0.2)


def says_nothing(rig, waits):
    """Has the model stay silent after the turn, and again each time that it is asked to speak."""
    asked = None
    while rig.open and asked != (asked := len(rig.sent(commands.CreateResponse))):
        if waits:
            rig.calls_tool("wait_for_user", "{}")
        else:
            rig.provider(events.ResponseDone(f"empty at {rig.now}"))
        rig.wait(0.1)


def test_model_that_only_ever_gives_preambles_is_asked_twice_more():
    rig = Rig.greeted()
    rig.caller_says("When are you open?")
    for _ in range(3):
        preamble(rig)
    rig.wait(10)
    assert (len(rig.sent(commands.CreateResponse)), rig.outages) == (2, [])


def test_preamble_while_a_tool_runs_needs_no_answer_yet():
    rig = Rig.greeted()
    rig.calls_tool()
    rig.caller_says("Are you there?")
    preamble(rig)
    rig.wait(5)
    assert (rig.sent(commands.CreateResponse), rig.sounds) == ([], ["answer", "hold"])


def test_goodbye_is_asked_for_in_words_only():
    rig = Rig.greeted()
    preamble(rig, "end_call")
    assert rig.sent(commands.CreateResponse) == [commands.CreateResponse(1, words_only=True)]


@pytest.mark.parametrize("tools", [("book_table", "end_call"), ("end_call", "book_table")])
def test_model_that_hangs_up_before_it_knows_a_result_is_told_that_it_has_not(tools):
    rig = Rig.greeted()
    preamble(rig, *tools)
    assert not rig.sent(commands.CreateResponse)
    rig.tool_returns()
    assert "was not ended" in str(rig.sent(commands.ToolOutput | commands.AddMessage))
    rig.answer(1)
    rig.wait(5)
    assert (rig.record.outcome, len(rig.sent(commands.CreateResponse))) == ("active", 1)


def test_one_empty_response_is_asked_for_again():
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    rig.provider(events.ResponseDone("empty"))
    assert rig.sent(commands.CreateResponse) == [commands.CreateResponse(1)]


@pytest.mark.parametrize(("waits", "turns"), [(True, 6), (False, 3)])
def test_silence_to_turn_after_turn_costs_one_session_and_then_the_call(waits, turns):
    rig = Rig.greeted()
    for outages in (0, 1):
        session = rig.session
        for _ in range(turns):
            rig.caller_says("Hello?")
            assert (rig.open, len(rig.outages)) == ({session}, outages)
            says_nothing(rig, waits)
        assert "Speak now" in rig.context
        if rig.open:
            rig.session_ready()
    rig.wait(2)
    assert [(o.cause, o.result) for o in rig.outages] == [
        ("no_answer", "recovered"),
        ("no_answer", "failed"),
    ]
    assert (rig.sounds, len(rig.configured)) == (["goodbye"], 2)


def test_side_talk_with_an_answer_now_and_then_is_never_a_fault():
    rig = Rig.greeted()
    for turn in range(1, 30):
        rig.caller_says("Not you, I am talking to the dog.")
        rig.calls_tool("wait_for_user", "{}")
        if turn % 6 == 0:
            rig.answer(0.5, "Were you talking to me?")
    assert (rig.outages, len(rig.sent(commands.CreateResponse))) == ([], 4)


def test_longest_turn_is_a_minute_and_its_answer_is_not_interrupted():
    rig = Rig.greeted()
    rig.starts_speaking()
    rig.wait(61, SPEECH)
    assert rig.speech_seconds(1) == pytest.approx(60, abs=0.4)
    assert rig.appended[1].endswith(b"\xff" * 8000)
    rig.provider(events.SpeechStopped(len(rig.appended[1]) // 8))
    rig.answer(2)
    rig.wait(3, SPEECH)
    assert rig.speech_seconds(1) == pytest.approx(61, abs=0.4)
    assert (len(rig.heard), rig.outages) == (16000, [])


@pytest.mark.parametrize("has_new_input", [False, True])
def test_request_that_the_providers_own_reply_outran_is_heard_only_if_it_had_new_input(
    has_new_input,
):
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    if has_new_input:
        rig.calls_tool()
        rig.tool_returns()
    else:
        rig.wait(1.6)
    rig.answer(1)
    ours = events.ResponseStarted("ours", requested=True)
    rig.provider(ours, events.AnswerAudio("ours", "item", b"a" * 800), events.ResponseDone("ours"))
    rig.wait(2)
    assert len(rig.heard) == 8000 + 800 * has_new_input


def test_sound_that_stops_during_the_answer_to_a_longest_turn_starts_no_race():
    rig = Rig.greeted(longest_turn_seconds=5)
    rig.starts_speaking()
    rig.wait(5.5, SPEECH)
    rig.provider(events.SpeechStopped(len(rig.appended[1]) // 8))
    rig.answer(1)
    rig.wait(5)
    assert rig.session == 1


def test_agent_that_may_not_stay_silent_is_asked_again():
    rig = Rig.greeted(may_stay_silent=False)
    rig.calls_tool("wait_for_user", "{}")
    assert rig.sent(commands.CreateResponse)


@pytest.mark.parametrize("waits", [True, False])
def test_silent_goodbye_still_ends_the_call(waits):
    rig = Rig.greeted(idle_after_seconds=10)
    rig.wait(10)
    rig.answer(1, "Are you still there?")
    rig.wait(11.1)
    says_nothing(rig, waits)
    assert (rig.record.cause, len(rig.sent(commands.CreateResponse)) <= 3) == (
        "caller_silent",
        True,
    )


def test_session_that_gives_only_empty_responses_is_replaced_though_the_caller_just_waits():
    rig = Rig.greeted(idle_after_seconds=20)
    rig.caller_says("Hello?")
    says_nothing(rig, waits=False)
    rig.wait(20)
    says_nothing(rig, waits=False)
    assert [outage.cause for outage in rig.outages] == ["no_answer"]
    rig.forget()
    rig.session_ready()
    assert rig.sent(commands.CreateResponse) == [commands.CreateResponse(rig.session)]
    rig.answer(1)
    rig.wait(22)
    assert "still there" in rig.context


@pytest.mark.parametrize("owed", ["greeting", "result"])
def test_cough_does_not_swallow_what_the_caller_is_owed(owed):
    rig = Rig() if owed == "greeting" else Rig.greeted()
    if owed == "greeting":
        rig.stream_starts()
        rig.session_ready()
        rig.provider(events.ResponseStarted("greeting"))
    else:
        rig.calls_tool()
        rig.tool_returns()
    rig.caller_says("", 0.2)
    rig.calls_tool("wait_for_user", "{}")
    assert rig.sent(commands.CreateResponse)[-1] == commands.CreateResponse(1, words_only=True)


def test_side_talk_that_interrupts_every_answer_is_no_fault():
    rig = Rig.greeted()
    for turn in range(1, 20):
        rig.caller_says("Sit. Good dog.")
        rig.calls_tool("wait_for_user", "{}")
        if turn % 6 == 0:
            rig.answer(0.5, "Were you", done=False)
    assert rig.outages == []


def test_filter_that_stops_one_try_of_each_turn_is_no_fault():
    rig = Rig.greeted()
    for turn in range(5):
        rig.caller_says("Tell me.")
        rig.provider(events.ResponseDone(f"filtered {turn}", events.Failure("content_filter")))
        rig.wait(0.6)
        rig.answer(0.5, "I cannot", done=False)
    assert rig.outages == []


def test_model_that_loops_on_a_real_tool_is_made_to_speak():
    rig = Rig.greeted()
    for _ in range(9):
        rig.calls_tool("look_up")
        rig.wait(0.1)
        rig.tool_returns()
    assert [request.words_only for request in rig.sent(commands.CreateResponse)][7:] == [
        False,
        True,
    ]


def test_request_that_a_preamble_outran_is_not_heard_beside_the_next():
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    rig.wait(1.6)
    rig.provider(events.ResponseStarted(f"response at {rig.now}"))
    preamble(rig)
    for each in ("first", "second"):
        audio = events.AnswerAudio(each, each, b"a" * 8000)
        rig.provider(events.ResponseStarted(each, requested=True), audio, events.ResponseDone(each))
    rig.wait(3)
    assert len(rig.heard) == 800 + 8000


def test_transfer_beside_a_tool_survives_a_lost_session():
    rig = Rig.greeted(transfer_number="+12025550199")
    preamble(rig, "book_table", "transfer_call")
    rig.provider(CLOSE)
    rig.session_ready()
    rig.tool_returns()
    rig.answer(1)
    rig.wait(2)
    assert rig.record.outcome == "transferred"
