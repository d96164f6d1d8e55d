"""Silent callers and keypads."""

import pytest

from bridge.call import commands, events
from tests.bridge.call.rig import CLOSE, Rig


def test_silent_caller_is_asked_once_and_then_hung_up_on():
    rig = Rig.greeted(idle_after_seconds=10)
    rig.wait(9.4)
    assert not rig.sent(commands.CreateResponse)
    rig.wait(0.2)
    assert "still there" in rig.context
    rig.answer(1)
    rig.wait(11.1)
    assert "goodbye" in rig.context
    rig.answer(1)
    rig.wait(0.9)
    assert rig.record.outcome == "active"
    rig.wait(0.2)
    assert (rig.record.outcome, rig.record.cause) == ("completed", "caller_silent")


def test_caller_who_answers_the_check_in_starts_afresh():
    rig = Rig.greeted(idle_after_seconds=10)
    rig.wait(10)
    rig.answer(1)
    rig.wait(2)
    rig.caller_says("Yes, sorry.")
    rig.answer(1)
    rig.wait(11.1)
    assert ["still there" in each.text for each in rig.sent(commands.AddMessage)] == [True, True]


def press(rig, keys):
    for key in keys:
        rig.twilio(events.KeyPressed(key))
        rig.wait(0.3)


def test_keys_do_not_reach_an_agent_that_does_not_allow_them():
    rig = Rig.greeted()
    press(rig, "4111#")
    rig.wait(5)
    assert not rig.sent(commands.ClientEvent)
    assert len(rig.transcript) == 1


@pytest.mark.parametrize("keys", ["4111#", "4111"])
def test_keys_reach_the_model_as_one_entry_and_are_masked_in_records(keys):
    rig = Rig.greeted(hears_keypad=True)
    press(rig, keys)
    rig.wait(2)
    assert rig.context == f"[The caller pressed these keys: {keys}]"
    assert len(rig.sent(commands.CreateResponse)) == 1
    rig.answer(1, "That is 4 1 1 1, for 2 people.")
    assert rig.transcript[1:] == [
        ("keypad", "•" * len(keys)),
        ("agent", "That is ••••, for 2 people."),
    ]
    rig.provider(CLOSE, session=1)
    rig.session_ready()
    assert f"Caller pressed these keys: {keys}" in rig.context


def test_key_interrupts_the_agent():
    rig = Rig.greeted(hears_keypad=True)
    response, _ = rig.answer(5, done=False)
    rig.wait(1)
    press(rig, "1")
    assert rig.sent(commands.CancelResponse) == [commands.CancelResponse(1, response)]
    assert rig.sent(commands.TruncateItem)[0].played_ms == pytest.approx(1000, abs=1)


def test_keys_pressed_on_hold_arrive_after_the_apology():
    rig = Rig.greeted(hears_keypad=True)
    rig.provider(CLOSE)
    press(rig, "123#")
    rig.session_ready()
    rig.wait(2.01)
    assert ["123#" in each.text for each in rig.sent(commands.AddMessage)] == [False, True]
    assert rig.sounds == ["hold", "apology"]


@pytest.mark.parametrize(
    ("said", "stored"),
    [
        ("It has oh oh one in it", "It has ••• in it"),
        ("It ends in 1234.", "It ends in ••••."),
        ("Four, one, one, one. Right?", "••••. Right?"),
        ("４１１１-００００ですね", "••••••••ですね"),
        ("At 19:30 for someone, table 12", "At 19:30 for someone, table 12"),
        ("Forty-one eleven, that is", "••••, that is"),
        ("Four thousand one hundred and eleven.", "••••."),
        ("Four, triple one.", "••••."),
        ("Four one, um, one one", "••••"),
        ("Four thousand, one hundred, and eleven", "••••"),
        ("41 and 11, or 12/34, or 4… 1… 1", "••••, or ••••, or •••"),
        ("o o one", "•••"),
        ("よん、いち、えーと、いちと1です", "••••です"),
        ("アレルギーはありません。19時でよろしく", "アレルギーはありません。19時でよろしく"),
        ("四一一一ですね", "••••ですね"),
        ("暗証番号は四千百十一です", "暗証番号は••••です"),
        ("いち、に、さん、よん、ですね", "••••、ですね"),
        ("イチニーサンヨンですね", "••••ですね"),
        ("ゼロゼロの一二です", "••••です"),
        ("番号はone two three fourです", "番号は••••です"),
        ("十九時に二名様ですね。かしこまりました。", "十九時に二名様ですね。かしこまりました。"),
    ],
)
def test_keys_that_are_read_back_are_masked(said, stored):
    rig = Rig.greeted(hears_keypad=True)
    for entry in ("41", "110000", "12", "34#"):
        press(rig, entry)
        rig.wait(2)
        rig.answer(0.25)
    rig.answer(0.25, said)
    assert rig.transcript[-1] == ("agent", stored)


@pytest.mark.parametrize("hears_keypad", [True, False])
def test_digits_that_were_said_before_they_were_keyed_are_masked(hears_keypad):
    rig = Rig.greeted(hears_keypad=hears_keypad)
    rig.caller_says("My PIN is 4921.")
    rig.answer(0.5, "Please key it in.")
    press(rig, "4921#")
    assert rig.transcript[1] == ("caller", "My PIN is ••••.")


def test_twilio_hears_from_us_through_a_long_silence():
    rig = Rig.greeted()
    for _ in range(6):
        rig.forget()
        rig.wait(5.1)
        assert rig.sent(commands.Mark)


def test_absurd_number_does_not_break_the_call():
    rig = Rig.greeted(hears_keypad=True)
    press(rig, "000#")
    rig.answer(0.25, "十万" * 1500)
    assert set(rig.transcript[-1][1]) == {"•"}
