"""A session that hears the caller, but whose reply is late, stops or is empty, and its rival."""

from itertools import count

import pytest

from bridge.call import commands, events
from bridge.call.events import Failure, Remedy, Usage
from bridge.records import MomentRecord
from tests.bridge.call.rig import CLOSE, REFUSED, SPEECH, Rig

FAILED = Failure("server_error", remedy=Remedy.NONE)
LIMITED = Failure("rate_limited", "", Remedy.WAIT, 1)
FILTERED = Failure("content_filter")
IDS = (f"id {number}" for number in count())


def asked(**profile):
    rig = Rig.greeted(**profile)
    rig.caller_says("A table for two.")
    return rig


def rival_hears_the_turn(rig):
    rig.session_ready()
    item = next(IDS)
    rig.provider(
        events.SpeechStarted(item, 0), events.SpeechStopped(1500), events.SpeechCommitted(item)
    )


def racing(**profile):
    """Returns a call whose first session has owed a reply for 2.25 s, and has a rival."""
    rig = asked(**profile)
    rig.wait(2.25)
    rival_hears_the_turn(rig)
    return rig


def begins(rig, session):
    rig.provider(events.ResponseStarted(response := next(IDS)), session=session)
    return response


def ends(rig, session, failure=None):
    rig.provider(events.ResponseDone(begins(rig, session), failure), session=session)


def calls(rig, session, tool="book_table"):
    response = begins(rig, session)
    called = events.ToolCalled(response, next(IDS), tool, '{"people":2}')
    rig.provider(called, events.ResponseDone(response), session=session)


def outages(rig):
    return [(outage.cause, outage.result) for outage in rig.outages]


def reply_seconds(rig):
    return [round(each.seconds, 2) for each in rig.sent(MomentRecord) if each.kind == "reply"]


def test_rival_that_answers_first_takes_over_without_a_sound():
    rig = asked()
    asked_at = rig.now
    rig.wait(1.9)
    assert rig.open == {1}
    rig.wait(0.35)
    rival_hears_the_turn(rig)
    assert (rig.open, rig.outages, rig.speech_seconds(2)) == ({1, 2}, [], 1)
    rig.wait(0.5)
    rig.answer(1, "For when?")
    rig.answer(1, "Too late.", session=1)
    rig.wait(5)
    assert (rig.open, rig.sounds, len(rig.heard)) == ({2}, ["answer"], 8000)
    assert (outages(rig), rig.outages[0].started_at) == ([("no_reply", "recovered")], asked_at)
    assert (reply_seconds(rig), rig.checkpoint.call.caller_turns) == ([2.75], 1)
    assert [text for _, text in rig.transcript[1:]] == ["A table for two.", "For when?"]
    assert commands.CreateResponse(2) not in rig.sent(commands.CreateResponse)


@pytest.mark.parametrize("seconds", [3, 5, 7.9])
def test_slow_session_that_answers_first_is_heard_once_and_is_no_outage(seconds):
    rig = racing()
    rivals = begins(rig, 2)
    rig.wait(seconds - 2.25)
    rig.answer(1, session=1)
    rig.provider(events.AnswerAudio(rivals, "item", b"a" * 800), session=2)
    rig.wait(5)
    assert (rig.open, rig.outages, rig.heard.count(b"a")) == ({1}, [], 8000)
    assert reply_seconds(rig) == [seconds]


@pytest.mark.parametrize(("winner", "loser"), [(1, 2), (2, 1)])
def test_losers_response_is_cancelled_and_its_tokens_are_counted(winner, loser):
    rig = racing()
    rig.provider(events.SpeechTranscribed("turn", "", Usage(transcription_tokens=7)), session=2)
    lost = begins(rig, loser)
    won, _ = rig.answer(1, done=False, session=winner)
    assert rig.sent(commands.CancelResponse) == [commands.CancelResponse(loser, lost)]
    rig.provider(events.ResponseDone(lost, usage=Usage(input_tokens=100)), session=loser)
    assert rig.open == {winner}
    rig.provider(events.ResponseDone(won, usage=Usage(input_tokens=20)), session=winner)
    assert (rig.record.input_tokens, rig.record.transcription_tokens) == (120, 7)


@pytest.mark.parametrize("first", [1, 2])
def test_tool_that_both_sessions_call_runs_once(first):
    rig = racing()
    second = 3 - first
    late = begins(rig, second)
    calls(rig, first)
    rig.provider(events.ToolCalled(late, "late", "book_table", '{"people":2}'), session=second)
    rig.wait(1.1)
    rig.tool_returns()
    assert (len(rig.sent(commands.RunTool)), rig.open) == (1, {first})
    assert [output.session for output in rig.sent(commands.ToolOutput)] == [first]


@pytest.mark.parametrize("repeats", [False, True])
def test_stall_after_a_tools_result_is_raced_with_that_result(repeats):
    rig = asked()
    rig.calls_tool()
    rig.wait(6)
    assert rig.open == {1}
    rig.tool_returns()
    rig.wait(2.25)
    rig.session_ready()
    assert "Reference R1" in rig.context
    assert rig.sent(commands.CreateResponse)[-1] == commands.CreateResponse(2)
    if repeats:
        called = events.ToolCalled(
            response := begins(rig, 2), "again", "book_table", '{"people":2}'
        )
        rig.provider(called)
        assert rig.sent(commands.ToolOutput)[-1] == commands.ToolOutput(2, "again", "Reference R1")
        rig.provider(events.ResponseDone(response))
    rig.answer(1)
    rig.wait(2)
    assert (len(rig.sent(commands.RunTool)), rig.open, rig.sounds[-1]) == (1, {2}, "answer")


def test_answer_that_stops_is_raced_once_it_has_played_and_is_picked_up():
    rig = asked()
    rig.answer(3, "We open at six and", done=False)
    rig.wait(2.9)
    assert rig.open == {1}
    rig.wait(0.2)
    rig.session_ready()
    assert 'You: "We open at six and" (the caller heard no more)' in rig.context
    assert "pick it up" in rig.context
    rig.answer(1, "We close at ten.")
    rig.wait(2)
    assert (rig.heard, outages(rig)) == (b"a" * 32000, [("no_reply", "recovered")])
    assert (reply_seconds(rig), rig.checkpoint.dialogue.answer_owed) == ([0], False)


def test_words_whose_audio_never_came_are_not_retold_and_do_not_restart_the_race():
    rig = racing()
    rig.provider(events.AnswerText(begins(rig, 1), "item", "Unheard", whole=False), session=1)
    rig.answer(1)
    assert rig.open - {1} == {2}
    rig.provider(CLOSE)
    rig.session_ready()
    assert "Unheard" not in rig.context


def test_mute_greeting_is_raced():
    rig = Rig()
    rig.stream_starts()
    rig.session_ready()
    rig.wait(2.25)
    rig.session_ready()
    assert "greet the caller with" in rig.context
    assert rig.sent(commands.CreateResponse)[-1] == commands.CreateResponse(2)
    rig.answer(1)
    rig.wait(5)
    assert (rig.open, rig.sounds, outages(rig)) == ({2}, ["answer"], [("no_reply", "recovered")])


@pytest.mark.parametrize(
    ("tool", "words", "outcome"),
    [("end_call", "goodbye", "completed"), ("transfer_call", "transfer", "transferred")],
)
def test_rival_says_the_last_words_that_the_session_owes(tool, words, outcome):
    rig = asked(transfer_number="+12025550199")
    rig.calls_tool(tool)
    rig.wait(2.25)
    rig.session_ready()
    assert words in rig.context
    assert rig.sent(commands.CreateResponse)[-1] == commands.CreateResponse(2, words_only=True)
    rig.answer(1)
    rig.wait(1.1)
    assert (rig.record.outcome, rig.sounds) == (outcome, ["answer"])


def test_rival_is_given_the_instruction_that_the_session_has_not_followed():
    rig = Rig.greeted(idle_after_seconds=10)
    rig.wait(12)
    rig.session_ready()
    assert (rig.sent(commands.AddMessage)[-1].session, "still there" in rig.context) == (2, True)


@pytest.mark.parametrize("how", ["speech", "key"])
def test_caller_who_interrupts_ends_the_race_and_the_next_begins_sooner(how):
    rig = racing(hears_keypad=True)
    rivals = begins(rig, 2)
    if how == "key":
        rig.twilio(events.KeyPressed("#"))
    else:
        rig.caller_says("Hello?", 0.2, session=1)
    rig.provider(events.AnswerAudio(rivals, "item", b"a" * 800), session=2)
    rig.wait(0.8)
    assert (rig.open, rig.sounds) == ({1, 3}, [])
    rig.session_ready()
    assert rig.speech_seconds(3) == (1.2 if how == "speech" else 1)


def test_speech_during_the_race_that_nobody_reported_reaches_the_winner_once():
    rig = racing()
    rig.wait(0.3, SPEECH)
    rig.answer(1)
    assert (rig.open, rig.speech_seconds(2)) == ({2}, 1.3)


def test_rivals_response_to_the_first_of_two_turns_is_not_heard():
    rig = racing()
    first = begins(rig, 2)
    rig.provider(events.SpeechStarted("second", 1600), events.ResponseDone(first))
    rig.provider(events.AnswerAudio(first, "item", b"a" * 800), events.SpeechStopped(2000))
    assert (rig.open, rig.outages) == ({1, 2}, [])
    rig.answer(1)
    rig.wait(2)
    assert len(rig.heard) == 8000


def test_rival_that_does_not_respond_to_the_replay_is_asked_once():
    rig = racing()
    rig.wait(1.6)
    rig.provider(events.ResponseStarted("ours", requested=True))
    rig.provider(events.AnswerAudio("ours", "item", b"a" * 8000), events.ResponseDone("ours"))
    rig.wait(3)
    assert [each.session for each in rig.sent(commands.CreateResponse)] == [1, 2]
    assert rig.heard.count(b"a") == 8000


@pytest.mark.parametrize("cause", ["close_1011", "frozen", "no_reply"])
def test_rival_goes_on_with_its_reply_if_the_session_is_lost_meanwhile(cause):
    rig = racing()
    response = begins(rig, 2)
    if cause == "close_1011":
        rig.provider(CLOSE, session=1)
    rig.pongs = cause != "frozen"
    while 1 in rig.open:
        rig.wait(0.1)
    rig.provider(events.AnswerAudio(response, "item", b"a" * 8000), events.ResponseDone(response))
    rig.wait(1.5)
    assert (rig.session, rig.speech_seconds(2), outages(rig)) == (2, 1, [(cause, "recovered")])
    assert (rig.heard.count(b"a"), "apology" in rig.sounds) == (8000, False)


@pytest.mark.parametrize("cause", ["frozen", "server_error"])
def test_outage_is_named_after_what_the_session_was_seen_to_do(cause):
    rig = asked()
    if cause == "frozen":
        rig.pongs = False
    else:
        ends(rig, 1, FAILED)
    rig.wait(2.25)
    rival_hears_the_turn(rig)
    rig.answer(1)
    assert outages(rig) == [(cause, "recovered")]


@pytest.mark.parametrize("failure", [LIMITED, FILTERED])
def test_limit_or_filter_starts_no_race_and_does_not_count_as_slowness(failure):
    rig = asked()
    for _ in range(2):
        ends(rig, 1, failure)
        rig.wait(2.4)
    rig.answer(1)
    assert rig.session == 1
    rig.caller_says("Thank you.")
    rig.wait(2.5)
    assert rig.open == {1, 2}


@pytest.mark.parametrize(("failure", "rivals"), [(LIMITED, 1), (FILTERED, 1), (FAILED, 3)])
def test_rivals_that_fail_are_few_and_cost_the_call_nothing(failure, rivals):
    rig = racing()
    for _ in range(10):
        ends(rig, rig.session, failure)
        rig.wait(0.1)
        rig.session_ready()
    rig.answer(1, session=1)
    assert (rig.session - 1, rig.open, rig.outages) == (rivals, {1}, [])


def test_rival_that_cannot_be_opened_costs_the_call_nothing():
    rig = asked()
    for _ in range(7):
        rig.wait(1)
        if len(rig.open) == 2:
            rig.provider(REFUSED)
    rig.answer(1)
    assert (rig.session <= 4, rig.open, rig.outages) == (True, {1}, [])


def test_mute_rival_is_followed_by_one_at_the_fallback():
    rig = racing(providers=2)
    rig.wait(2.6)
    assert [each.provider for each in rig.sent(commands.OpenSession)] == [0, 1]
    assert rig.open == {1, 3}


def test_provider_that_is_slow_for_everybody_costs_a_call_one_rival():
    rig = Rig.greeted()
    for seconds in [4, 4.5, 3.5, 5, 4, 3, 5.5, 4] * 3:
        rig.caller_says("And another thing.", session=1)
        rig.wait(seconds)
        rig.answer(0.25, session=1)
        rig.wait(0.5)
    assert (rig.session, rig.outages) == (2, [])
    for _ in range(4):
        rig.caller_says("That is better.")
        rig.answer(0.25)
    rig.caller_says("Hello?")
    rig.wait(2.1)
    assert rig.open == {1, 3}


def test_longer_limit_starts_the_race_later():
    rig = asked(reply_within_seconds=20)
    rig.wait(4.9)
    assert rig.open == {1}
    rig.wait(0.2)
    assert rig.open == {1, 2}


def test_call_whose_rivals_keep_answering_is_never_given_up():
    rig = Rig.greeted()
    for _ in range(15):
        rig.caller_says("And another thing.")
        rig.wait(2.25)
        rival_hears_the_turn(rig)
        rig.answer(0.25)
    assert (rig.record.outcome, outages(rig)) == ("active", [("no_reply", "recovered")] * 15)


def test_sessions_that_each_call_a_tool_and_then_stall_end_in_the_last_resort():
    rig = asked()
    rig.calls_tool()
    rig.tool_returns()
    for _ in range(200):
        rig.wait(0.5)
        if rig.session in rig.open - rig.configured:
            rig.session_ready()
            calls(rig, rig.session)
    assert (rig.record.outcome, len(rig.sent(commands.RunTool))) == ("lost", 1)


def test_reset_that_is_waiting_for_a_pause_does_not_hold_up_the_race():
    rig = asked()
    rig.twilio(events.Order.RESET)
    rig.session_ready()
    rig.wait(2.1)
    rig.answer(1)
    assert (rig.open, outages(rig)) == ({2}, [("no_reply", "recovered")])


def test_call_that_moves_during_a_race_closes_both_sessions_and_is_answered_once():
    rig = racing()
    rig.provider(events.AnswerText(begins(rig, 2), "item", "Held back", whole=True))
    rig.twilio(events.StreamClosed())
    other = rig.moved()
    other.session_ready()
    other.wait(2.1)
    assert (rig.open, len(other.sent(commands.CreateResponse))) == (set(), 1)
    assert (other.context.count("A table for two"), "Held back" in other.context) == (1, False)


def test_handover_waits_for_the_race_and_its_answer():
    rig = racing()
    rig.twilio(events.HandOver())
    rig.answer(1)
    assert not rig.sent(commands.HandStreamOver)
    rig.wait(2)
    assert (len(rig.heard), len(rig.sent(commands.HandStreamOver))) == (8000, 1)


def empty_reply(rig, words="A table for two."):
    rig.caller_says(words, session=1)
    ends(rig, 1)
    ends(rig, 1)


def test_rival_answers_words_that_got_only_empty_responses():
    rig = Rig.greeted()
    empty_reply(rig)
    rig.session_ready()
    assert 'Caller: "A table for two."' in rig.context
    rig.answer(1)
    rig.wait(2)
    assert (rig.open, rig.sounds, outages(rig)) == ({2}, ["answer"], [("no_answer", "recovered")])


@pytest.mark.parametrize("waits", [False, True])
def test_rival_that_is_silent_too_shows_that_it_was_a_choice(waits):
    rig = Rig.greeted()
    empty_reply(rig)
    rig.session_ready()
    calls(rig, 2, "wait_for_user") if waits else ends(rig, 2)
    empty_reply(rig)
    rig.wait(6)
    assert (rig.session, rig.open, rig.outages, rig.sounds) == (2, {1}, [], [])


@pytest.mark.parametrize("why", ["a noise", "wait_for_user"])
def test_chosen_silence_starts_no_race(why):
    rig = Rig.greeted()
    if why == "a noise":
        empty_reply(rig, "")
    else:
        rig.caller_says("Not you, the dog.")
        rig.calls_tool("wait_for_user")
    rig.wait(10)
    assert rig.session == 1


@pytest.mark.parametrize(
    ("is_waiting", "sounds"), [(True, ["hold"]), (False, ["hold", "apology"])], ids=str
)
def test_quick_replacement_has_no_apology_if_that_would_make_the_answer_late(is_waiting, sounds):
    rig = asked() if is_waiting else Rig.greeted()
    rig.wait(1)
    rig.provider(CLOSE)
    rig.wait(1.25)
    rig.session_ready()
    assert rig.speech_seconds(2) == is_waiting
    rig.wait(2.1)
    assert rig.sounds == sounds


def says_preamble(rig, session):
    response, item = begins(rig, session), next(IDS)
    preamble = events.Preamble(response, item), events.AnswerAudio(response, item, b"a" * 4000)
    rig.provider(*preamble, session=session)
    return response


@pytest.mark.parametrize("winner", [1, 2])
def test_rival_does_not_win_by_repeating_the_preamble_of_a_model_that_is_thinking(winner):
    rig = asked()
    responses = {1: says_preamble(rig, 1)}
    rig.wait(2.25)
    rig.session_ready()
    responses[2] = says_preamble(rig, 2)
    rig.wait(3.5)
    assert (rig.open, rig.outages, rig.heard.count(b"a")) == ({1, 2}, [], 4000)
    called = events.ToolCalled(responses[winner], "call", "book_table", '{"people":2}')
    rig.provider(called, session=winner)
    rig.wait(1.1)
    assert (rig.open, len(rig.sent(commands.RunTool)), reply_seconds(rig)) == ({winner}, 1, [0])


def test_rivals_preamble_wins_if_the_caller_has_heard_nothing():
    rig = racing()
    says_preamble(rig, 2)
    assert rig.open == {2}


@pytest.mark.parametrize("seconds", [1.3, 2, 4])
@pytest.mark.parametrize("has_replied", [False, True])
def test_reply_that_came_while_our_own_loop_was_stalled_is_not_raced(seconds, has_replied):
    rig = asked()
    rig.wait(1)
    response = begins(rig, 1)
    rig.stall_our_own_loop(seconds)
    assert rig.session == 1
    if has_replied:
        rig.provider(events.AnswerAudio(response, "item", b"a" * 800))
    rig.wait(0.5)
    assert rig.session == (1 if has_replied else 2)


def test_stall_of_our_own_loop_neither_ends_a_race_nor_makes_the_session_look_frozen():
    rig = racing()
    response, rig.pongs = begins(rig, 2), False
    rig.stall_our_own_loop(2)
    rig.provider(events.AnswerAudio(response, "item", b"a" * 800), session=2)
    assert outages(rig) == [("no_reply", "recovered")]


def test_rival_that_took_long_to_win_is_not_then_suspected_of_deafness():
    rig = asked(reply_within_seconds=20)
    rig.calls_tool()
    rig.tool_returns()
    rig.wait(5.25)
    rig.session_ready()
    response = begins(rig, 2)
    rig.wait(7)
    rig.provider(events.AnswerAudio(response, "item", b"a" * 800), events.ResponseDone(response))
    rig.wait(2)
    for _ in range(3):
        rig.caller_says("And another thing.", 1.1)
        rig.answer(0.5)
        rig.wait(4)
    assert rig.session == 2


def test_timers_that_are_all_a_little_late_do_not_put_the_race_off():
    rig = asked()
    until = rig.now + 2
    while rig.now < until:
        rig.stall_our_own_loop(rig.call.deadline - rig.now + 0.02)
    assert rig.open == {1, 2}


def test_session_that_was_still_thinking_when_it_lost_is_a_slow_reply_and_no_outage():
    rig = racing()
    begins(rig, 1)
    rig.wait(1.25)
    rig.answer(1, session=2)
    rig.wait(2)
    assert (rig.open, rig.outages, reply_seconds(rig)) == ({2}, [], [3.5])
