"""Tool runs, and the built-in tools that end or transfer a call."""

import pytest

from bridge.call import commands, events
from bridge.call.events import Failure, Remedy
from bridge.records import ToolRecord, ToolResult
from tests.bridge.call.rig import CLOSE, SPEECH, Rig

BUSY = events.SessionError(Failure("busy", remedy=Remedy.ASK_AGAIN), our_request=True)


def booking(**profile):
    rig = Rig.greeted(**profile)
    rig.caller_says("A table for two.")
    return rig, *rig.calls_tool()


def test_quick_tool_gets_its_output_and_then_one_response():
    rig, _, call_id = booking()
    rig.wait(0.5)
    assert not rig.sent(commands.CreateResponse)
    rig.tool_returns()
    assert rig.sent(commands.ToolOutput | commands.CreateResponse) == [
        commands.ToolOutput(1, call_id, "Reference R1"),
        commands.CreateResponse(1),
    ]
    rig.answer(1)
    rig.wait(5)
    assert rig.sounds == ["answer"]


def test_slow_tool_gets_a_filler_then_music_and_no_apology():
    rig, _, _ = booking()
    rig.wait(8)
    rig.tool_returns()
    rig.answer(1)
    rig.wait(3)
    assert (rig.sounds, rig.heard.count(b"a"), rig.outages) == (
        ["filler", "hold", "answer"],
        8000,
        [],
    )


def test_answer_waits_for_the_filler_to_finish():
    rig, _, _ = booking()
    rig.wait(1.5)
    rig.tool_returns()
    rig.answer(1)
    rig.wait(3)
    assert rig.heard == b"f" * 8000 + b"a" * 8000


def test_caller_interrupts_the_filler_and_the_tool_goes_on():
    rig, _, _ = booking()
    rig.wait(1.5)
    rig.caller_says("Are you there?")
    assert len(rig.heard) == pytest.approx(2400, abs=10)
    rig.answer(0.5, "Still checking.")
    rig.wait(4)
    rig.tool_returns()
    rig.answer(0.5)
    rig.wait(2)
    assert rig.sounds == ["filler", "answer", "hold", "answer"]
    assert len(rig.sent(commands.RunTool)) == len(rig.sent(commands.ToolOutput)) == 1


def test_tool_ends_while_the_caller_speaks():
    rig, _, _ = booking()
    rig.starts_speaking()
    rig.tool_returns()
    rig.wait(3, SPEECH)
    assert rig.sent(commands.ToolOutput)
    assert not rig.sent(commands.CreateResponse)


def test_tool_ends_before_its_own_response_does():
    rig = Rig.greeted()
    response, _ = rig.calls_tool(done=False)
    rig.tool_returns()
    assert not rig.sent(commands.CreateResponse)
    rig.provider(events.ResponseDone(response))
    assert len(rig.sent(commands.CreateResponse)) == 1


@pytest.mark.parametrize("refusal_first", [True, False])
def test_provider_starts_its_own_response_and_refuses_ours(refusal_first):
    rig, _, _ = booking()
    rig.tool_returns()
    own = events.ResponseStarted("own")
    rig.provider(*([BUSY, own] if refusal_first else [own, BUSY]))
    rig.provider(events.AnswerAudio("own", "item", b"a" * 800))
    rig.wait(1)
    assert len(rig.sent(commands.CreateResponse)) == 1
    rig.provider(events.ResponseDone("own"))
    assert len(rig.sent(commands.CreateResponse)) == 2
    rig.answer(1)
    rig.wait(5)
    assert len(rig.sent(commands.CreateResponse)) == 2


def test_two_tools_in_one_response_get_one_reply():
    rig = Rig.greeted()
    response, _ = rig.calls_tool(done=False)
    rig.provider(events.ToolCalled(response, "b", "look_up", '{"people":2}'))
    rig.provider(events.ResponseDone(response))
    for run in (2, 1):
        assert not rig.sent(commands.CreateResponse)
        rig.twilio(events.ToolFinished(run, ToolResult.DONE, "ok"))
    assert (len(rig.sent(commands.ToolOutput)), len(rig.sent(commands.CreateResponse))) == (2, 1)


def test_same_booking_again_is_never_sent_again():
    rig, response, call_id = booking()
    rig.provider(events.ToolCalled(response, call_id, "book_table", '{"people":2}'))
    rig.calls_tool(arguments='{ "people": 2.0 }')
    rig.tool_returns()
    rig.provider(CLOSE)
    rig.session_ready()
    rig.calls_tool()
    assert len(rig.sent(commands.RunTool)) == 1
    assert [(each.session, each.output) for each in rig.sent(commands.ToolOutput)] == [
        (session, "Reference R1") for session in (1, 1, 2)
    ]


def test_key_depends_on_the_arguments_and_not_on_their_order():
    def key(arguments):
        rig = Rig.greeted()
        rig.calls_tool(arguments=arguments)
        return rig.sent(commands.RunTool)[0].idempotency_key

    assert key('{"people":2,"at":7}') == key('{"at":7,"people":2}') != key('{"at":8,"people":2}')


def test_read_only_tool_runs_each_time():
    rig = Rig.greeted()
    for _ in range(2):
        rig.calls_tool("look_up")
        rig.tool_returns()
    assert [run.idempotency_key for run in rig.sent(commands.RunTool)] == ["", ""]


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("refund", "{}", "no such tool"),
        ("transfer_call", "{}", "no such tool"),
        ("book_table", '{"people":', "not a JSON object"),
        ("book_table", '{"people":NaN}', "not a JSON object"),
        ("book_table", "[2]", "not a JSON object"),
        ("book_table", "{}", "lack people"),
    ],
)
def test_bad_call_gets_an_error_and_a_reply(name, arguments, reason):
    rig = Rig.greeted()
    rig.calls_tool(name, arguments)
    [output] = rig.sent(commands.ToolOutput)
    assert reason in output.output
    assert (rig.sent(commands.RunTool), len(rig.sent(commands.CreateResponse))) == ([], 1)


def test_tool_of_an_interrupted_response_is_not_run():
    rig = Rig.greeted()
    response, _ = rig.answer(1, done=False)
    rig.starts_speaking()
    rig.provider(events.ToolCalled(response, "late", "book_table", '{"people":2}'))
    assert not rig.sent(commands.RunTool)
    assert "interrupted" in rig.sent(commands.ToolOutput)[0].output


@pytest.mark.parametrize("returns_in_the_gap", [True, False])
def test_tool_spans_a_recovery(returns_in_the_gap):
    rig, _, _ = booking()
    rig.provider(CLOSE)
    if returns_in_the_gap:
        rig.tool_returns()
    rig.session_ready()
    if not returns_in_the_gap:
        assert "still running" in rig.context
        rig.wait(3)
        assert not rig.sent(commands.CreateResponse)
        rig.tool_returns()
    assert 'Its result: "Reference R1"' in rig.context
    assert rig.sent(commands.ToolOutput | commands.CreateResponse) == [commands.CreateResponse(2)]
    assert (len(rig.sent(commands.RunTool)), rig.speech_seconds(2)) == (1, 0)


def test_reset_waits_for_a_tool():
    rig, _, _ = booking(reset_after_seconds=10)
    rig.wait(9)
    rig.session_ready()
    assert rig.open == {1, 2}
    rig.tool_returns()
    rig.answer(1, session=1)
    rig.wait(2)
    assert rig.open == {2}
    assert "Reference R1" in rig.context


@pytest.mark.parametrize(
    ("result", "missed"), [(ToolResult.DONE, False), (ToolResult.FAILED, True), (None, True)]
)
def test_call_that_completes_without_its_required_tool_is_flagged(result, missed):
    rig, _, _ = booking(required_tool="book_table")
    if result:
        rig.tool_returns(result=result)
    rig.twilio(events.HungUp())
    rig.wait(10)
    assert (rig.record.missed_tool, rig.record.caller_turns) == (missed, 1)
    assert [run.result for run in rig.latest(ToolRecord)] == [result or "unknown"]


@pytest.mark.parametrize(
    ("tool", "outcome", "transfer_to"),
    [("end_call", "completed", ""), ("transfer_call", "transferred", "+12025550199")],
)
@pytest.mark.parametrize("goodbye_first", [True, False])
def test_built_in_tool_waits_for_the_goodbye_to_be_heard(tool, outcome, transfer_to, goodbye_first):
    rig = Rig.greeted(transfer_number="+12025550199")
    rig.calls_tool(tool, '{"number":"+19005550100"}', after_speaking=2 * goodbye_first)
    assert len(rig.sent(commands.CreateResponse)) == (not goodbye_first)
    if not goodbye_first:
        rig.answer(2)
    rig.wait(1.9)
    assert not rig.sent(commands.Finish)
    rig.wait(0.2)
    assert rig.sent(commands.Finish) == [commands.Finish(transfer_to)]
    assert (rig.record.outcome, len(rig.heard), rig.open) == (outcome, 16000, set())


def test_caller_who_speaks_over_the_goodbye_is_not_hung_up_on():
    rig = Rig.greeted()
    rig.calls_tool("end_call", after_speaking=2)
    rig.wait(1)
    rig.caller_says("Wait, one more thing.")
    rig.answer(1)
    rig.wait(10)
    assert rig.record.outcome == "active"


def test_caller_who_speaks_over_a_transfer_is_still_transferred():
    rig = Rig.greeted(transfer_number="+12025550199")
    rig.calls_tool("transfer_call", after_speaking=2)
    rig.wait(2.1, SPEECH)
    assert (rig.record.outcome, rig.speech_seconds(1)) == ("transferred", 0)


@pytest.mark.parametrize("fault", ["close", "no goodbye"])
def test_session_that_fails_after_end_call_is_no_outage(fault):
    rig = Rig.greeted()
    rig.calls_tool("end_call", after_speaking=2 if fault == "close" else 0)
    if fault == "close":
        rig.provider(CLOSE)
    rig.wait(9)
    assert (rig.record.outcome, rig.outages, rig.open) == ("completed", [], set())
    assert rig.session == (1 if fault == "close" else 2)  # a late goodbye is raced


def test_speech_that_was_already_reported_does_not_stall_a_transfer():
    rig = Rig.greeted(transfer_number="+12025550199")
    rig.calls_tool("transfer_call", after_speaking=2)
    rig.starts_speaking()
    rig.wait(2.1)
    assert (rig.record.outcome, len(rig.heard)) == ("transferred", 16000)


def test_result_that_arrives_after_end_call_keeps_the_call_up():
    rig = Rig.greeted()
    response, _ = rig.calls_tool(done=False)
    rig.provider(events.ToolCalled(response, "b", "end_call", "{}"))
    rig.tool_returns("Fully booked", ToolResult.FAILED)
    rig.provider(events.ResponseDone(response))
    rig.answer(1, "That is full. Would eight do?")
    rig.wait(5)
    assert rig.record.outcome == "active"


def test_model_that_only_ever_calls_tools_is_a_fault():
    rig = Rig.greeted()
    for _ in range(12):
        rig.calls_tool("refund")
        rig.wait(1.1)
    assert ([outage.cause for outage in rig.outages], rig.sounds) == (["no_audio"], ["hold"])


def test_request_that_never_left_may_be_tried_again():
    rig, _, _ = booking()
    rig.twilio(events.ToolFinished(rig.last_run, ToolResult.FAILED, "unreachable", sent=False))
    rig.calls_tool()
    first, second = rig.sent(commands.RunTool)
    assert first.idempotency_key == second.idempotency_key
