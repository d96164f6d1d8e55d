"""How much of the caller's audio is kept, and what counts as sound."""

from bridge.call.audio.loudness import has_sound
from bridge.call.audio.replay_buffer import ReplayBuffer


def test_live_buffer_holds_five_seconds():
    replay_buffer = ReplayBuffer()
    replay_buffer.resume(0)
    for frame in range(3000):
        replay_buffer.record(b"\x10" * 160)
        replay_buffer.note_session_alive(frame / 50)
    assert 40_000 <= len(replay_buffer) <= 44_000  # It is trimmed each half second.


def test_speech_that_is_never_answered_is_capped():
    replay_buffer = ReplayBuffer()
    for _ in range(3000):
        replay_buffer.record(b"\x10" * 160)
    assert len(replay_buffer.resume(0)) == 160_000


def test_both_zeros_and_line_noise_are_not_sound():
    assert not has_sound(bytes([0xFF, 0x7F, 0xF0, 0x70]) * 400)
    assert has_sound(bytes([0x30, 0xB0]) * 80)
