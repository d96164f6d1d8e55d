"""The client's items, across a change of session."""

import json
import tracemalloc

import pytest

from bridge.records import ResetRecord
from simulator import Answer

BOOKING = Answer(tool="book", arguments={"people": 2, "time": "19:00"})


def test_earlier_sessions_items_can_be_truncated_retrieved_and_deleted(rig):
    rig.behaviour.script(Answer(2.0, "one two three four five six"))
    rig.exchange("My secret is 1234.")
    question, answer = rig.view.items
    rig.drop()
    rig.wait(0.2)
    rig.send("conversation.item.truncate", item_id=answer, content_index=0, audio_end_ms=1050)
    rig.send("conversation.item.retrieve", item_id=answer)
    rig.send("conversation.item.delete", item_id=question)
    assert rig.view.of("retrieved")[0]["item"]["content"][0]["transcript"] == "one two three"
    assert r"heard only: \"one two three\"" in rig.session.context
    assert rig.turns[-1].text == "one two three"
    rig.drop()
    rig.wait(0.5)
    assert "1234" not in rig.session.context
    assert (rig.view.items, rig.view.errors) == ([answer], [])


def test_items_are_confirmed_in_an_outage_and_reach_the_next_session(rig):
    rig.write("Speak French.", "system", id="rule")
    rig.exchange("Hello.")
    rig.write("An old note.", id="old")
    rig.exchange("Hello again.")
    rig.begin_outage()
    rig.write("A new note.", id="new", previous_item_id=rig.view.items[-1])
    rig.write("Again.", id="new", event_id="twice")
    rig.write("Nowhere.", previous_item_id="unknown")
    assert rig.view.items[-1] == "new"
    assert rig.view.errors == [
        "item_create_duplicate_item_id",
        "item_create_invalid_previous_item_id",
    ]
    rig.end_outage()
    rule, briefing, new = rig.session.items
    assert (rule["id"], rule["role"], new["id"]) == ("rule", "system", "new")
    assert "An old note." in str(briefing)
    assert "A new note." not in str(briefing)


def test_previous_item_id_is_rewritten_both_ways(rig):
    rig.exchange("Hello.")
    question, answer = rig.view.items
    rig.drop()
    rig.wait(0.2)
    rig.write("Last.", id="last", previous_item_id=answer)
    rig.deliver()
    rig.write("Between.", id="between", previous_item_id=question)
    rig.deliver()
    assert (rig.view.items, rig.view.errors) == ([question, "between", answer, "last"], [])
    assert [item["id"] for item in rig.session.items[1:]] == ["between", "last"]


def test_ledger_is_bounded_and_keeps_the_system_messages(rig):
    rig.write("Speak French.", "system", id="rule")
    for number in range(500):
        rig.write(f"Note {number}.")
        rig.deliver()
    assert len(list(rig.call._conversation.ledger)) == 400
    rig.drop()
    rig.wait(0.2)
    assert "Speak French." in rig.session.context


def test_small_item_takes_little_memory(rig):
    """`sys.getsizeof`, which the benchmark uses, cannot see room that an encoder has reserved."""
    tracemalloc.start()
    for number in range(100):
        rig.call._conversation.ledger.put({"id": f"item_{number}", "type": "message"}, 1)
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes / 100 < 1000


def test_images_do_not_push_the_system_message_out(rig):
    rig.write("The caller is verified as Sato.", "system", id="rule")
    rig.exchange("Hello.")
    first_answer = rig.view.items[-1]
    for _ in range(22):
        image = {"type": "input_image", "image_url": "data:image/jpeg;base64," + "A" * 200_000}
        rig.send(
            "conversation.item.create", item={"type": "message", "role": "user", "content": [image]}
        )
        rig.deliver()
    rig.drop()
    rig.wait(1)
    rig.send("conversation.item.retrieve", item_id=first_answer)
    rig.deliver()
    assert ("verified as Sato" in rig.session.context, rig.view.errors) == (True, [])


def test_item_that_is_deleted_after_a_swap_leaves_the_model(rig):
    rig.exchange("My card is 4242.")
    rig.drop()
    rig.wait(1)
    rig.send("conversation.item.delete", item_id=rig.view.items[0])
    rig.wait(1)
    assert rig.view.of("item.deleted")
    assert "4242" not in rig.session.context


def test_deleted_tool_output_does_not_come_back(rig):
    rig.behaviour.script(BOOKING)
    rig.exchange("Book it.")
    rig.give_output(list(rig.view.calls)[-1], "PIN 4242")
    rig.wait(2)
    for item_id in list(rig.view.items):
        rig.send("conversation.item.delete", item_id=item_id)
    rig.wait(1)
    assert "4242" not in rig.session.context
    rig.drop()
    rig.wait(1)
    assert "4242" not in rig.session.context


def test_long_tool_output_survives_a_planned_reset(make_rig):
    rig = make_rig(reset_after_seconds=8).start()
    rig.behaviour.script(BOOKING)
    rig.exchange("What is on the menu?")
    rig.give_output(list(rig.view.calls)[-1], "dish " * 4000 + "LAST DISH")
    rig.wait(8)
    assert rig.latest(ResetRecord)
    assert "LAST DISH" in rig.session.context


def test_inserted_history_survives_a_drop(rig):
    for n in range(30):
        rig.write(f"FACT{n}. " + "word " * 200, "assistant" if n % 2 else "user")
    rig.deliver()
    rig.exchange("Hello.")
    rig.drop()
    rig.wait(1)
    sent = json.dumps([w.received for w in rig.wires.values()][1:])
    summaries = json.dumps(
        [e for w in rig.wires.values() for e in w.received_of("response.create")]
    )
    assert [n for n in range(30) if f"FACT{n}." not in sent + summaries] == []


def test_refused_item_that_we_confirmed_is_not_lost_in_silence(rig):
    rig.exchange("Hello.")
    rig.refusing = {0}
    rig.drop()
    rig.write("Cancel my booking.", id="x" * 40)  # a session takes at most 32 characters
    rig.send("response.create")
    rig.refusing = set()
    rig.wait(4)
    assert "Cancel my booking" in rig.session.context or rig.view.errors, rig.session.errors


def test_server_error_about_an_item_is_not_swallowed(rig):
    wire = rig.session
    wire.frozen = True
    rig.write("A note.", id="mine")
    wire.frozen = False
    error = {
        "type": "server_error",
        "code": None,
        "message": "The server had an error.",
        "param": None,
        "event_id": None,
    }
    wire.emit({"type": "error", "error": error})
    rig.wait(60)
    assert "mine" in rig.view.known or rig.view.errors


def test_item_of_too_many_parts_is_refused(rig):
    content = [{"type": "input_text", "text": "a"}] * 1001
    rig.send(
        "conversation.item.create", item={"type": "message", "role": "user", "content": content}
    )
    assert (rig.view.errors, rig.session.items) == (["invalid_value"], [])


def test_client_hears_that_a_session_has_refused_an_item_which_we_confirmed(rig):
    rig.begin_outage()
    content = [{"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}]
    rig.view.receive = lambda message: rig.view.events.append(json.loads(message))
    rig.send(
        "conversation.item.create", item={"type": "message", "role": "system", "content": content}
    )
    assert rig.view.errors == []
    rig.end_outage()
    assert len(rig.view.errors) == 1


def long_exchanges(rig, count):
    for number in range(count):
        rig.exchange(f"FACT{number}. " + "word " * 160)


@pytest.mark.parametrize("moment", ["before a drop", "after a drop", "while it is summarised"])
def test_deleted_item_leaves_the_summary_and_takes_no_other_with_it(rig, moment):
    rig.behaviour.out_of_band_answer = Answer(transcript="The card is 4242.")
    long_exchanges(rig, 2)
    rig.exchange("My card is 4242.")
    card = rig.view.items[-2]
    if moment == "while it is summarised":
        rig.say("FACT9.")
        rig.wait_for("response.done")
        assert rig.call._conversation.summariser.deadline
    else:
        long_exchanges(rig, 10)
        assert len(rig.call._conversation.transcript.turns) < len(rig.view.items)
    if moment == "after a drop":
        rig.drop()
        rig.wait(0.2)
        assert "4242" in rig.session.context
    rig.send("conversation.item.delete", item_id=card)
    rig.behaviour.out_of_band_answer = None
    rig.wait(1)
    if moment != "after a drop":
        rig.drop()
        rig.wait(0.2)
    assert "4242" not in rig.session.context
    said = [turn.text for turn in rig.turns if turn.text.startswith("FACT")]
    assert rig.session.context.count("FACT") == len(said)
    assert rig.view.errors == []


def test_summary_outlasts_the_deletion_of_an_item_that_it_never_read(rig):
    rig.behaviour.out_of_band_answer = Answer(transcript="The name is Sato.")
    rig.write("Speak French.", "system", id="rule")
    long_exchanges(rig, 5)
    for item_id in ("rule", rig.view.items[-1]):
        rig.send("conversation.item.delete", item_id=item_id)
    rig.deliver()
    rig.drop()
    rig.wait(0.2)
    assert "The name is Sato." in rig.session.context
