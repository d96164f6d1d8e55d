"""Renders the hold music and the prompts in bridge/agents/audio. They are committed, so this
is only needed after a change to the wording or the tune.

    ./run dev python tools/render_audio.py PATH/TO/piper PATH/TO/en_US-ljspeech-medium.onnx

Japanese needs Debian's open-jtalk, open-jtalk-mecab-naist-jdic and, from contrib,
hts-voice-nitech-jp-atr503-m001. For a new language or kind, first create its files empty.
"""

import audioop
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

from bridge.agents import clips

JAPANESE_DICTIONARY = "/var/lib/mecab/dic/open-jtalk/naist-jdic"
JAPANESE_VOICE = "/usr/share/hts-voice/nitech-jp-atr503-m001/nitech_jp_atr503_m001.htsvoice"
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


def speech(command, text):
    """Runs a speech synthesiser, and returns its samples trimmed and resampled.

    The command reads the text from standard input, and its last argument is the file to write.
    """
    with tempfile.NamedTemporaryFile(suffix=".wav") as wav:
        subprocess.run([*command, wav.name], input=text, text=True, check=True)
        samples, rate = soundfile.read(wav.name)
    sound = np.flatnonzero(np.abs(samples) > 0.01)
    margin = rate // 20
    return soxr.resample(samples[max(sound[0] - margin, 0) : sound[-1] + 2 * margin], rate, RATE)


def save(name, samples, peak):
    pcm = (samples / np.abs(samples).max() * peak * 32767).astype(np.int16)
    Path(clips.AUDIO_FOLDER, f"{name}.ulaw").write_bytes(audioop.lin2ulaw(pcm.tobytes(), 2))


if __name__ == "__main__":
    piper, english_voice = sys.argv[1:]
    speakers = {
        "en": [piper, "--model", english_voice, "--sentence-silence", "0.2", "--output-file"],
        "ja": ["open_jtalk", "-x", JAPANESE_DICTIONARY, "-m", JAPANESE_VOICE, "-r", "1.1", "-ow"],
    }
    save("hold", hold_music(), peak=0.2)
    for language, wording in clips.WORDINGS.items():
        for kind in (*clips.SPOKEN_KINDS, "question"):
            save(f"{language}-{kind}", speech(speakers[language], getattr(wording, kind)), peak=0.6)
