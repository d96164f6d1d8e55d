"""Renders the hold music and the prompts in bridge/audio. They are committed, so this is only
needed after a change to the wording or the tune.

    ./run dev python tools/render_audio.py PATH/TO/piper PATH/TO/en_US-ljspeech-medium.onnx
"""

import audioop
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

from bridge import prompts

RATE = 8000
BEAT_SECONDS = 0.4
# Four bars of broken chords, as MIDI notes. They stay above 250 Hz, which a phone line passes.
BARS = [(60, 67, 72, 76), (64, 69, 72, 76), (65, 69, 72, 77), (62, 67, 71, 74)]
PATTERN = (0, 1, 2, 3, 2, 1)


def hold_music():
    notes = [bar[step] for bar in BARS for step in PATTERN]
    beat = int(BEAT_SECONDS * RATE)
    loop = np.zeros(len(notes) * beat)
    time = np.arange(5 * beat) / RATE
    envelope = np.minimum(time / 0.012, 1) * np.exp(-3.2 * time)
    for index, note in enumerate(notes):
        phase = 2 * np.pi * 440 * 2 ** ((note - 69) / 12) * time
        tone = np.sin(phase) + 0.3 * np.sin(2 * phase) + 0.08 * np.sin(3 * phase)
        # The last notes ring on into the start, so the loop has no seam.
        loop[(index * beat + np.arange(len(time))) % len(loop)] += tone * envelope
    return loop


def speech(text, piper, voice):
    with tempfile.NamedTemporaryFile(suffix=".wav") as wav:
        command = [piper, "--model", voice, "--sentence-silence", "0.2", "--output-file", wav.name]
        subprocess.run(command, input=text, text=True, check=True)
        samples, rate = soundfile.read(wav.name)
    return soxr.resample(samples, rate, RATE)


def save(name, samples, peak):
    pcm = (samples / np.abs(samples).max() * peak * 32767).astype(np.int16)
    Path(prompts.AUDIO_FOLDER, f"{name}.ulaw").write_bytes(audioop.lin2ulaw(pcm.tobytes(), 2))


if __name__ == "__main__":
    save("hold", hold_music(), peak=0.2)
    for name in ("apology", "goodbye", "transfer"):
        text = getattr(prompts.WORDINGS["en"], name)
        save(f"en-{name}", speech(text, *sys.argv[1:3]), peak=0.6)
