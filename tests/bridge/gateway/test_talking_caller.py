"""A caller who keeps saying "hello?" neither hides a failed session nor costs a working one."""

import audioop

import pytest

from simulator import Answer, ulaw
from simulator.phone.handset import HUM

SOFT_HUM = audioop.lin2ulaw(audioop.mul(audioop.ulaw2lin(HUM, 2), 2, 0.2), 2)


def seconds_until_answered(rig, pause_seconds):
    since = rig.now
    while not rig.view.answers and rig.now < since + 30:
        rig.say("Hello?")
        rig.wait(pause_seconds)
    return rig.now - since


@pytest.mark.parametrize("pause_seconds", [2.3, 2.6, 4])
def test_mute_session_is_replaced(rig, pause_seconds):
    rig.session.model.muted = True
    assert seconds_until_answered(rig, pause_seconds) < 7


@pytest.mark.parametrize("code", ["server_error", "rate_limit_exceeded"])
def test_session_that_goes_mute_after_a_failure_is_replaced(rig, code):
    first = rig.session
    rig.behaviour.script(Answer(status="failed", error_code=code))
    rig.say("Hello?")
    rig.wait_for("response.done")
    first.model.muted = True
    assert seconds_until_answered(rig, 5) < 12
    assert (rig.session is first, rig.view.errors) == (False, [])


def test_session_that_goes_deaf_in_mid_turn_on_a_crackling_line_is_replaced(rig):
    rig.background = b"\x58" * 8 + b"\xff" * 792
    rig.say("Hello?")
    rig.session.model.deaf = True
    assert seconds_until_answered(rig, 4) < 5
    assert rig.outages == [("deaf", "recovered")]


@pytest.mark.parametrize("is_deaf", [False, True])
def test_end_of_an_earlier_turn_proves_nothing_about_the_open_one(rig, is_deaf):
    rig.behaviour.default_answer = Answer(0.6, delay_seconds=0.6)
    rig.say("A table, please.")
    rig.wait(0.7)
    rig.say("For two.", 1)
    rig.session.model.deaf = is_deaf
    if not is_deaf:
        rig.background = SOFT_HUM
        rig.wait(20)
        rig.background = ulaw.SILENCE
    rig.wait(5)
    assert (len(rig.view.answers), rig.outages) == (1, [("deaf", "recovered")] * is_deaf)


@pytest.mark.parametrize("pauses", [[3] * 5, [0.3, 9]])
def test_session_is_kept_while_its_retry_waits_for_a_rate_limit(make_rig, pauses):
    rig = make_rig().start(turns={"type": "server_vad", "create_response": False})
    rig.behaviour.default_answer = Answer(
        status="failed", error_code="rate_limit_exceeded", error_message="try again in 10s"
    )
    for seconds in pauses:
        rig.say("Hello?")
        rig.wait_for("input_audio_buffer.committed")
        rig.send("response.create")
        rig.wait(seconds)
    assert len(rig.wires) == 1
