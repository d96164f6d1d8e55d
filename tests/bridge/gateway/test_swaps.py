"""A session fails, and the client's conversation goes on in the next."""

import pytest

from bridge.records import MomentRecord, TurnRecord
from simulator import Answer
from tests.bridge.gateway.rig import ALAW, PCM, ULAW

FAULTS = {
    "connection_lost": lambda rig: rig.drop(),
    "frozen": lambda rig: setattr(rig.session, "frozen", True),
    "no_reply": lambda rig: setattr(rig.session.model, "muted", True),
    "deaf": lambda rig: setattr(rig.session.model, "deaf", True),
}
BOOKING = Answer(tool="book", arguments={"people": 2, "time": "19:00"})


def heard_ms(rig):
    return [
        item.audio_ms
        for item in rig.session.model.conversation.items
        if item.body.get("role") == "user" and item.audio_ms
    ]


@pytest.mark.parametrize("audio_format", [ULAW, ALAW, PCM])
@pytest.mark.parametrize("cause", FAULTS)
def test_fault_in_mid_speech(make_rig, cause, audio_format):
    rig = make_rig(audio_format=audio_format).start()
    rig.exchange("My name is Sato.")
    rig.say(seconds=1.0)
    FAULTS[cause](rig)
    rig.say(seconds=1.0)
    rig.wait(7)
    view = rig.view
    assert view.statuses == ["completed", "completed"]
    assert "My name is Sato." in rig.session.context
    assert heard_ms(rig)[0] > 2000
    started, stopped = view.of("speech_started"), view.of("speech_stopped")
    assert (len(started), len(stopped), len(view.of("transcription.completed"))) == (2, 2, 2)
    assert stopped[1]["audio_end_ms"] == pytest.approx(2600 + 2000 + 500, abs=320)
    assert view.of("committed")[1]["previous_item_id"] == view.items[1]
    assert (view.errors, rig.outages) == ([], [(cause, "recovered")])


def test_semantic_detection_that_goes_deaf_in_mid_turn_is_replaced(make_rig):
    rig = make_rig().start(turns="semantic_vad")
    rig.say()
    rig.session.model.deaf = True
    rig.wait(4)
    assert list(rig.wires) == [1]
    rig.wait(4)
    assert (rig.view.statuses, rig.outages) == (["completed"], [("deaf", "recovered")])


def test_turn_that_goes_on_through_a_response_is_still_replayed_whole(rig):
    rig.say()
    rig.send("response.create")
    rig.say(seconds=6)
    rig.drop()
    rig.wait(2)
    assert heard_ms(rig)[0] > 6600


def test_reset_that_is_due_does_not_wait_for_a_deaf_sessions_pause(make_rig):
    rig = make_rig(reset_after_seconds=1).start()
    rig.say()
    rig.session.model.deaf = True
    rig.wait(5)
    assert rig.view.statuses == ["completed"]


def test_ignored_out_of_band_request_goes_to_a_new_session(rig):
    rig.session.model.muted = True
    rig.send("response.create", response={"conversation": "none"})
    rig.wait(10)
    assert (rig.view.statuses, rig.outages) == (["completed"], [("no_reply", "recovered")])


def test_new_session_has_the_merge_of_the_updates_that_were_accepted(rig):
    rig.update(audio={"output": {"voice": "cedar"}})
    rig.update(audio={"input": {"turn_detection": {"type": "semantic_vad"}}})
    rig.update(instructions="Refused.", output_modalities=["smell"])
    rig.deliver()
    before = rig.session.model.config
    rig.drop()
    rig.update(max_output_tokens=500)
    rig.wait(0.2)
    echo = rig.view.of("session.updated")[-1]["session"]
    assert echo | {"expires_at": 0} == before | {
        "max_output_tokens": 500,
        "expires_at": 0,
    }
    assert (len(rig.view.of("session.updated")), len(rig.view.errors)) == (4, 1)


def test_fallback_gets_its_own_models(make_rig):
    rig = make_rig(providers=2).start(model="gpt-realtime-2.1")
    rig.begin_outage(2)
    rig.exchange("Hello.", "Hello to you.")
    update = rig.session.received[0]["session"]
    assert (rig.session.provider, rig.view.answers) == (1, ["Hello to you."])
    assert "model" not in update
    assert update["audio"]["input"]["transcription"] == {"model": "whisper-1"}


@pytest.mark.parametrize("modality", ["audio", "text"])
def test_answer_in_flight_is_closed_and_goes_on(make_rig, modality):
    rig = make_rig().start(output_modalities=[modality])
    rig.behaviour.script(Answer(4.0, "One two three four five six."), Answer(1.0, "The rest."))
    rig.drop_after("transcript.delta" if modality == "audio" else "text.delta", 3)
    rig.send("response.create", response={"instructions": "Count.", "metadata": {"mine": "1"}})
    rig.wait(4)
    assert (rig.view.statuses, rig.view.answers) == (["cancelled", "completed"], ["The rest."])
    assert rig.view.of("response.done")[0]["response"]["output"][0]["status"] == "incomplete"
    assert rig.session.received_of("response.create")[0]["response"]["instructions"] == "Count."
    assert "One" in rig.session.context
    assert "was cut off" in rig.session.context


@pytest.mark.parametrize("cause", ["connection_lost", "frozen", "no_reply"])
def test_request_that_got_no_response_is_sent_again_as_it_was(rig, cause):
    rig.wait(1.5)
    rig.session.model.muted = True
    request = {"event_id": "mine", "response": {"metadata": {"client_event_id": "mine"}}}
    rig.send("response.create", **request)
    FAULTS[cause](rig)
    rig.wait(4)
    assert rig.session.received_of("response.create") == [{"type": "response.create", **request}]
    assert rig.view.statuses == ["completed"]


def test_mute_session_that_writes_text_is_outrun(make_rig):
    rig = make_rig().start(output_modalities=["text"])
    rig.session.model.muted = True
    rig.say("Hello?")
    rig.wait(4)
    assert (rig.view.statuses, rig.outages) == (["completed"], [("no_reply", "recovered")])


def test_rival_does_not_win_by_quoting_an_events_name(rig):
    rig.session.model.muted = True
    rig.behaviour.script(Answer(0.6, delay_seconds=3))
    rig.say()
    rig.wait(3)
    first, rival = rig.wires.values()
    kind = "conversation.item.input_audio_transcription.delta"
    rival.emit({"type": kind, "item_id": "item_1", "delta": "response.output_text.delta"})
    rig.deliver()
    assert rig.session is first


def test_no_rival_is_asked_if_the_provider_runs_tools_itself(rig):
    rig.call._conversation.settings.requested({"tools": [{"type": "mcp", "server_label": "crm"}]})
    rig.behaviour.script(Answer(0.6, delay_seconds=5))
    rig.say()
    rig.wait(8)
    assert (list(rig.wires), rig.view.statuses) == ([1], ["completed"])


def test_session_that_answers_only_pings_is_replaced(rig):
    rig.session.receive = lambda message: None
    rig.write("Hello.", id="mine")
    rig.wait(4.5)
    assert (rig.view.items, rig.outages) == (["mine"], [("frozen", "recovered")])


def test_answer_that_the_client_has_cancelled_is_not_asked_for_again(rig):
    rig.behaviour.script(Answer(4.0, pace=1.0))
    rig.send("response.create")
    rig.wait(0.5)
    rig.session.frozen = True
    rig.send("response.cancel")
    rig.drop()
    rig.send("response.cancel")
    rig.wait(4)
    assert (rig.view.statuses, rig.view.errors) == (["cancelled"], [])


def test_out_of_band_response_is_asked_for_again(rig):
    rig.exchange("My name is Sato.")
    reference = {"type": "item_reference", "id": rig.view.items[0]}
    aside = {"conversation": "none", "metadata": {"for": "notes"}, "input": [reference]}
    rig.drop_after("response.created")
    rig.send("response.create", response=aside)
    rig.wait(3)
    assert (rig.view.statuses, rig.view.errors) == (["completed", "cancelled", "completed"], [])
    (given,) = rig.session.received_of("response.create")[0]["response"]["input"]
    assert given["content"] == [{"type": "input_text", "text": "My name is Sato."}]


@pytest.mark.parametrize("code", ["server_error", "rate_limit_exceeded"])
def test_failed_response_is_asked_for_again(rig, code):
    rig.behaviour.script(Answer(status="failed", error_code=code))
    rig.exchange("Hello.", "Hello to you.")
    assert (rig.view.statuses, rig.view.answers) == (["cancelled", "completed"], ["Hello to you."])


def test_long_rate_limit_moves_the_call_to_the_fallback(make_rig):
    rig = make_rig(providers=2).start()
    limit = Answer(
        status="failed", error_code="rate_limit_exceeded", error_message="try again in 20s"
    )
    rig.behaviour.script(limit)
    rig.exchange("Hello.", "Hello to you.")
    rig.wait(2)
    assert (rig.session.provider, rig.view.answers) == (1, ["Hello to you."])
    assert (rig.view.errors, rig.outages) == ([], [("rate_limited", "recovered")])


def test_giving_up(rig):
    rig.behaviour.script(Answer(4.0, pace=1.0))
    rig.send("response.create")
    rig.wait(0.5)
    rig.begin_outage(25)
    assert (rig.view.statuses, rig.view.errors) == (["cancelled"], ["http_503"])
    assert (rig.call.close.code, rig.record.outcome) == (1011, "lost")


def test_client_that_leaves_in_an_outage_has_abandoned_the_call(rig):
    rig.begin_outage(3)
    rig.do(rig.call.on_client_closed, True)
    assert (rig.record.outcome, rig.outages) == ("abandoned", [("connection_lost", "abandoned")])


def test_client_that_sends_no_audio_in_a_pause_keeps_its_session(rig):
    rig.say("Hello.")
    rig.streams = False  # muted, or the line sends nothing in silence
    rig.wait(1)
    rig.behaviour.default_answer = Answer(2.0, pace=1.0)
    rig.send("response.create")
    rig.wait(0.5)
    rig.drop()
    rig.wait(40)
    assert (rig.view.statuses.count("completed"), rig.call.close) == (1, None), rig.outages


@pytest.mark.parametrize("last", ["output_audio.done", "output_item.done"])
def test_whole_answer_is_not_followed_by_another(rig, last):
    rig.drop_after(last)
    rig.exchange("Hello.", "Your table is booked.")
    rig.wait(4)
    assert len({e["response_id"] for e in rig.view.of("output_audio.delta")}) == 1


def test_out_of_band_response_that_stalls_is_ended(rig):
    rig.behaviour.out_of_band_answer = Answer(2.0, stall_after_seconds=0.5)
    rig.send("response.create", response={"conversation": "none"})
    rig.wait(1)
    rig.behaviour.out_of_band_answer = None
    rig.wait(120)
    assert not rig.view.open_responses


# Turns that the client owns


def take_turn(rig, goes_deaf=False, then_speaks=True):
    rig.say(seconds=1)
    rig.session.model.deaf = goes_deaf
    rig.wait(1.5, speaks=then_speaks)
    rig.send("input_audio_buffer.commit")
    rig.send("response.create")
    rig.wait(4)


@pytest.mark.parametrize("audio_format", [PCM, ULAW])
def test_session_that_heard_only_the_start_of_a_committed_turn_is_replaced(make_rig, audio_format):
    rig = make_rig(audio_format=audio_format).start(turns=None)
    rig.streams = False
    take_turn(rig)
    take_turn(rig, goes_deaf=True)
    assert (heard_ms(rig), rig.outages) == ([2500], [("deaf", "recovered")])
    assert rig.view.statuses == ["completed", "cancelled", "completed"]
    assert len(rig.view.of("output_audio.done")) == len(rig.view.of("committed")) == 2
    assert (rig.view.of("retrieved"), rig.view.errors) == ([], [])


@pytest.mark.parametrize("reason", ["only silence is missing", "no length has been right"])
def test_short_copy_of_a_turn_alone_replaces_no_session(make_rig, reason):
    rig = make_rig().start(turns=None)
    rig.streams = reason == "only silence is missing"
    if rig.streams:
        take_turn(rig)
    take_turn(rig, goes_deaf=True, then_speaks=not rig.streams)
    assert rig.outages == []


@pytest.mark.parametrize("moment", ["speech", "commit", "committed", "deaf"])
def test_clients_own_commit_is_replayed(make_rig, moment):
    rig = make_rig(audio_format=PCM).start(turns=None)
    rig.streams = False
    rig.say(seconds=0.5)
    rig.send("input_audio_buffer.clear")
    rig.deliver()
    rig.session.model.deaf = moment == "deaf"
    rig.say(seconds=1)
    if moment == "speech":
        rig.drop()
    rig.say(seconds=1)
    rig.session.model.muted = moment == "committed"
    rig.send("input_audio_buffer.commit")
    rig.send("response.create")
    if moment == "commit":
        rig.drop()
    rig.wait(4)
    assert heard_ms(rig) == [2000]
    assert (rig.view.statuses, rig.view.errors) == (["completed"], [])
    assert len(rig.view.of("committed")) == len(rig.view.of("transcription.completed")) == 1


@pytest.mark.parametrize("turns", [None, {"type": "server_vad", "create_response": False}])
def test_no_response_is_started_for_a_client_that_asks_for_its_own(make_rig, turns):
    rig = make_rig().start(turns=turns)
    rig.say()
    if turns is None:
        rig.send("input_audio_buffer.commit")
    rig.wait(1)
    rig.drop()
    rig.wait(10)
    assert (rig.view.statuses, len(rig.wires), len(heard_ms(rig))) == ([], 2, 1)


def test_speech_that_the_new_session_does_not_hear_is_ended(rig):
    rig.say()
    rig.drop()
    rig.wires[2].model.hear = lambda audio: None
    rig.wait(3)
    assert rig.view.speaking is None


@pytest.mark.parametrize("names", [{}, {"event_id": "mine"}])
def test_request_that_meets_the_answer_to_a_replayed_turn_is_sent_again(rig, names):
    rig.behaviour.script(BOOKING)
    rig.exchange("Book it.")
    [call] = rig.view.calls.values()
    rig.session.frozen = True
    rig.say("Are you there?")
    rig.wait(0.7)
    rig.drop()
    while not rig.call._model.session:  # It is sent the last turn, and has yet to report it.
        rig.do(rig.call.on_session, 2, rig.wires[2].on_the_way.popleft())
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "Booked."}
    rig.send("conversation.item.create", item=output)
    rig.send("response.create", **names)
    rig.wait(4)
    assert rig.session.errors == ["conversation_already_has_active_response"]
    assert (rig.view.statuses, rig.view.errors) == (["completed"] * 3, [])


@pytest.mark.parametrize(
    ("options", "answers"),
    [({}, 1), ({"instructions": None, "tool_choice": "auto"}, 1), ({"instructions": "Sing."}, 2)],
)
def test_answer_to_a_replayed_turn_serves_a_plain_request(rig, options, answers):
    rig.behaviour.transcribe_seconds = 2
    rig.behaviour.script(BOOKING)
    rig.say()
    [call] = rig.wait_for("response.done")["response"]["output"]
    rig.begin_outage()
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "Booked."}
    rig.send("conversation.item.create", item=output)
    rig.send("response.create", response={"metadata": {"for": "tool"}, **options})
    rig.end_outage()
    assert (rig.view.statuses[1:], rig.view.errors) == (["completed"] * answers, [])
    for kind in ("response.created", "response.done"):
        assert rig.view.of(kind)[-1]["response"]["metadata"] == {"for": "tool"}


def test_answer_that_the_client_truncates_in_an_outage_is_not_resumed(make_rig):
    rig = make_rig().start(turns=None)
    rig.behaviour.script(Answer(5, pace=1.0))
    rig.send("response.create")
    item_id = rig.wait_for("output_audio.delta")["item_id"]
    rig.begin_outage(0.2)
    rig.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=40)
    rig.end_outage()
    assert (rig.view.statuses, rig.view.errors) == (["cancelled"], [])
    assert rig.outages == [("connection_lost", "recovered")]


# A client that comes back


@pytest.mark.parametrize("replays", [False, True])
def test_new_socket_goes_on_with_the_call(rig, make_rig, replays):
    rig.exchange("My name is Sato.", "Hello there, Sato.")
    rig.do(rig.call.on_client_closed, False)
    again = make_rig(earlier=rig.call.save()).start()
    if replays:
        again.write("My name is Sato.", previous_item_id="root")
        again.write("Hello there, Sato.", "assistant")
    again.exchange("What is my name?")
    assert again.session.context.count("My name is Sato.") == 1
    streams = [m for r in (rig, again) for m in r.latest(MomentRecord) if m.kind == "stream"]
    assert [each.seconds is None for each in streams] == [True, False]
    assert (again.record.stream, again.record.outcome, again.record.caller_turns) == (
        2,
        "active",
        2,
    )
    assert not {turn.id for turn in again.latest(TurnRecord)} & {
        t.id for t in rig.latest(TurnRecord)
    }
    assert again.view.errors == []
