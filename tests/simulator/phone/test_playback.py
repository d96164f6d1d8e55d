"""Playback by the clock, with the time passed in."""

import pytest

from simulator import Problem, ulaw, watermark
from simulator.phone.playback import Clear, Playback


def test_audio_plays_in_real_time_and_marks_wait_for_it():
    playback = Playback()
    playback.mark("at once")
    playback.add(b"a" * 800)
    playback.mark("played")
    playback.advance(0.099)
    assert (len(playback.heard), playback.take_due_marks()) == (792, ["at once"])
    playback.advance(0.1)
    assert (len(playback.heard), playback.take_due_marks()) == (800, ["played"])


def test_clear_drops_audio_and_returns_every_mark():
    playback = Playback()
    for name in "ab":
        playback.add(name.encode() * 8000)
        playback.mark(name)
    playback.advance(0.25)
    playback.clear()
    assert playback.take_due_marks() == ["a", "b"]
    playback.advance(5)

    assert playback.heard == b"a" * 2000
    assert playback.clears == [Clear(0.25, 2000, 1750)]


def test_timeline_keeps_the_silences():
    playback = Playback()
    for now in (1, 3):
        playback.advance(now)
        playback.add(b"a" * 8000)
    playback.advance(5)

    assert playback.timeline(5) == (b"\xff" * 8000 + b"a" * 8000) * 2 + b"\xff" * 8000


def test_queue_holds_ten_minutes():
    playback = Playback()
    playback.add(b"a" * 8000 * 600)
    with pytest.raises(Problem, match="31931"):
        playback.add(b"a")


def test_answers_are_found_among_other_sound_however_often_one_looks():
    playback = Playback()
    music = bytes(range(251))
    first, second = (watermark.stamp(ulaw.repeat(music, 0.2), serial) for serial in (7, 8))
    playback.add(music + first[:800] + music + second)
    for step in range(200):
        playback.advance(step * 0.003)
        answers = playback.answers()

    assert [(a.serial, a.offset, a.ms) for a in answers] == [(7, 251, 100), (8, 1302, 200)]


def test_labelled_silence_is_perfectly_silent():
    assert ulaw.loudness(watermark.silence_of("CA" + "5f" * 16) * 50) == 0
