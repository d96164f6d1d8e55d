"""The files that `simulate` reads and writes."""

import numpy as np
import pytest
import soundfile

from simulator import ulaw
from simulator.demo.files import read_speech, recording_paths


def tone(seconds, rate, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


@pytest.mark.parametrize(
    ("rate", "channels", "subtype"),
    [(8000, 1, "ULAW"), (44_100, 2, "PCM_16"), (48_000, 1, "PCM_24"), (96_000, 2, "FLOAT")],
)
def test_any_ordinary_wav_keeps_its_length_and_level(tmp_path, rate, channels, subtype):
    path = tmp_path / "my speech.wav"
    soundfile.write(path, np.column_stack([tone(0.5, rate)] * channels), rate, subtype)
    speech = read_speech(path)

    assert len(speech) == 4000
    assert ulaw.loudness(speech) == pytest.approx(0.5 * 32767 / 2**0.5, rel=0.03)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "No such file"),
        (b"", "empty or is not a WAV"),
        (b"Hello, I would like a table.", "empty or is not a WAV"),
        (np.zeros(0), "holds no audio"),
        (np.zeros(8000), "too quiet"),
        (tone(31, 8000), "lasts 31.0 s; the limit is 30 s"),
    ],
)
def test_unusable_speech_gets_one_line(tmp_path, content, complaint):
    path = tmp_path / "speech.wav"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        soundfile.write(path, content, 8000)

    with pytest.raises(ValueError, match=complaint):
        read_speech(path)


def test_checking_paths_changes_no_file(tmp_path):
    (old := tmp_path / "heard.wav").write_bytes(b"old")

    assert recording_paths(old, 1) == [old]
    assert [path.name for path in recording_paths(old, 2)] == ["heard-1.wav", "heard-2.wav"]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", [".", "missing/heard.wav"])
def test_unwritable_path_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="Cannot write"):
        recording_paths(tmp_path / name, 1)
