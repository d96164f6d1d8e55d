"""Which repeats are sent, in what order writes go, and requests that outlive their call."""

import pytest

from bridge.call import commands, events
from bridge.records import ToolRecord, ToolResult
from tests.bridge.call.rig import CLOSE, Rig

BOOK, CANCEL = "book_table", "cancel_table"


def asks_for(rig, tool, output="booked", result=ToolResult.DONE):
    rig.caller_says(f"Please {tool}.")
    rig.calls_tool(tool)
    rig.tool_returns(output, result)
    rig.answer(0.25)
    rig.wait(0.5)


def calls_together(rig, *tools):
    response, _ = rig.calls_tool(tools[0], done=False)
    for tool in tools[1:]:
        rig.provider(events.ToolCalled(response, f"{response} {tool}", tool, '{"people":2}'))
    rig.provider(events.ResponseDone(response))


def sent(rig):
    return [run.tool.name for run in rig.sent(commands.RunTool)]


def keys(rig):
    return {run.idempotency_key for run in rig.sent(commands.RunTool)}


def recovered(rig, how):
    if how == "node":
        log, rig = rig.log, rig.moved()
        rig.log[:0] = log
    else:
        rig.provider(CLOSE)
        rig.wait(0.3)
    rig.session_ready()
    rig.wait(2.1 if how == "node" else 0)  # for the apology
    return rig


@pytest.mark.parametrize("recovery", [None, "session", "node"])
def test_book_cancel_book_is_sent_under_a_new_key(recovery):
    rig = Rig.greeted()
    asks_for(rig, BOOK)
    asks_for(rig, CANCEL, "cancelled")
    rig = recovered(rig, recovery) if recovery else rig
    asks_for(rig, BOOK, "booked again")
    assert (sent(rig), len(keys(rig))) == ([BOOK, CANCEL, BOOK], 3)
    assert rig.sent(commands.ToolOutput)[-1].output == "booked again"


def test_refusal_can_be_retried():
    rig = Rig.greeted()
    asks_for(rig, BOOK, "HTTP 429", ToolResult.FAILED)
    asks_for(rig, BOOK)
    asks_for(rig, BOOK, "never seen")
    assert (sent(rig), len(keys(rig))) == ([BOOK, BOOK], 2)
    assert [run.result for run in rig.latest(ToolRecord)] == ["failed", "done", "repeated"]


@pytest.mark.parametrize(
    ("between", "result", "told"),
    [
        ("look_up", ToolResult.DONE, "booked"),
        (CANCEL, ToolResult.FAILED, "booked"),
        (CANCEL, ToolResult.UNKNOWN, '{"error": "Not sent'),
    ],
)
def test_repeat_is_not_sent_unless_another_write_has_completed(between, result, told):
    rig = Rig.greeted()
    asks_for(rig, BOOK)
    asks_for(rig, between, "", result)
    asks_for(rig, BOOK)
    assert sent(rig) == [BOOK, between]
    assert rig.sent(commands.ToolOutput)[-1].output.startswith(told)


@pytest.mark.parametrize("recovery", ["session", "node"])
@pytest.mark.parametrize("transcript", ["Do both.", None])
def test_recovery_repeats_neither_of_two_writes(recovery, transcript):
    rig = Rig.greeted()
    rig.caller_says(transcript)
    response, _ = rig.calls_tool(BOOK, done=False)
    rig.tool_returns()
    rig.provider(events.ToolCalled(response, "second", CANCEL, '{"people":2}'))
    rig.tool_returns()
    rig = recovered(rig, recovery)
    if rig.speech_seconds(2):  # the turn is replayed, and is nothing new
        rig.caller_says(transcript, seconds=0)
    calls_together(rig, BOOK, CANCEL)
    assert sent(rig) == [BOOK, CANCEL]
    assert "do not tell the caller that it is done" in rig.sent(commands.ToolOutput)[-2].output


@pytest.mark.parametrize("recovery", ["session", "node"])
def test_hello_after_a_recovery_does_not_bring_back_a_booking_made_with_another_write(recovery):
    rig = Rig.greeted()
    rig.caller_says("Book it, and text me.")
    calls_together(rig, BOOK, CANCEL)
    for _ in range(2):
        rig.tool_returns()
    rig.answer(0.25)
    rig.wait(0.5)
    rig = recovered(rig, recovery)
    for expected in ([BOOK, CANCEL], [BOOK, CANCEL, BOOK]):
        asks_for(rig, BOOK)  # the second time, the model has asked what the caller wants
        assert sent(rig) == expected


def test_rebooking_that_waits_its_turn_is_sent_after_the_caller_has_hung_up():
    rig = Rig.greeted()
    asks_for(rig, BOOK)
    calls_together(rig, CANCEL, BOOK)
    rig.twilio(events.HungUp())
    rig.tool_returns()
    assert sent(rig) == [BOOK, CANCEL, BOOK]


def test_rebooking_after_a_cancellation_of_unknown_result_is_sent_once_the_caller_confirms():
    rig = Rig.greeted()
    asks_for(rig, BOOK)
    asks_for(rig, CANCEL, "no answer", ToolResult.UNKNOWN)
    rig.caller_says("Book it again.")
    for _ in range(2):
        rig.calls_tool(BOOK)
    rig.answer(0.25, "The first may still stand. Shall I book anyway?")
    assert sent(rig) == [BOOK, CANCEL]
    asks_for(rig, BOOK)
    assert (sent(rig), len(keys(rig))) == ([BOOK, CANCEL, BOOK], 3)


def test_turn_that_is_replayed_twice_is_still_nothing_new():
    rig = Rig.greeted()
    asks_for(rig, BOOK)
    rig.caller_says(None)
    rig.calls_tool(CANCEL, done=False)
    rig.tool_returns()
    for _ in range(2):
        recovered(rig, "session").caller_says(None, seconds=0)
    rig.calls_tool(BOOK)
    assert (sent(rig), rig.latest(ToolRecord)[-1].result) == ([BOOK, CANCEL], "repeated")


def test_cancel_and_book_in_one_response_go_in_that_order():
    rig = Rig.greeted()
    asks_for(rig, BOOK)
    rig.caller_says("Cancel it, and book it again.")
    rig.forget()
    calls_together(rig, CANCEL, BOOK)
    for expected in ([CANCEL], [CANCEL, BOOK]):
        assert (sent(rig), rig.sent(commands.CreateResponse)) == (expected, [])
        rig.tool_returns()
    assert len(rig.sent(commands.CreateResponse)) == 1


def test_write_that_waits_its_turn_is_sent_by_only_one_node():
    first = Rig.greeted()
    calls_together(first, CANCEL, BOOK)
    rig = first.moved()
    first.twilio(events.Superseded())
    first.tool_returns()
    rig.session_ready()
    rig.wait(2.1)
    rig.calls_tool(BOOK)
    assert (sent(first), sent(rig)) == ([CANCEL], [BOOK])


@pytest.mark.parametrize("ending", [events.HungUp(), events.StreamStopped(), events.Order.END])
def test_what_the_caller_asked_for_is_finished_after_the_call(ending):
    rig = Rig.greeted(required_tool=BOOK)
    calls_together(rig, CANCEL, BOOK)
    rig.twilio(ending)
    rig.wait(11)
    for _ in range(2):
        rig.tool_returns()
    assert [(run.name, run.result) for run in rig.latest(ToolRecord)] == [
        (CANCEL, "done"),
        (BOOK, "done"),
    ]
    assert (rig.record.outcome, rig.record.missed_tool) == ("completed", False)
    assert len(rig.sent(commands.Finish | commands.Release)) == 1
