from bridge.call.audio.loudness import has_sound
from bridge.call.audio.replay_buffer import Tape


def test_live_tape_holds_five_seconds():
    tape = Tape()
    tape.resume(0)
    for frame in range(3000):
        tape.record(b"\x10" * 160)
        tape.session_is_alive(frame / 50)
    assert len(tape) == 40_000


def test_speech_that_is_never_answered_is_capped():
    tape = Tape()
    for _ in range(3000):
        tape.record(b"\x10" * 160)
    assert len(tape.resume(0)) == 160_000


def test_both_zeros_and_line_noise_are_not_sound():
    assert not has_sound(bytes([0xFF, 0x7F, 0xF0, 0x70]) * 400)
    assert has_sound(bytes([0x30, 0xB0]) * 80)
