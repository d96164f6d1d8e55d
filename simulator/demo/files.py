"""The WAV files that `steadyline simulate` reads and writes."""

import audioop
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

from simulator import ulaw
from simulator.demo.call_plan import MAX_SPEECH_SECONDS
from simulator.provider import settings
from simulator.provider.vad import Vad


def read_speech(path: Path) -> bytes:
    """Converts a sound file to mu-law, or raises ValueError with a message for the user."""
    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            rate, seconds = sound.samplerate, sound.frames / sound.samplerate
            if seconds > MAX_SPEECH_SECONDS:
                limit = f"the limit is {MAX_SPEECH_SECONDS} s"
                raise ValueError(f"{path} lasts {seconds:.1f} s; {limit}.")
            samples = sound.read(sound.frames, dtype="float32", always_2d=True)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    except soundfile.SoundFileError:
        raise ValueError(f"{path} is empty or is not a WAV file.") from None
    if not len(samples):
        raise ValueError(f"{path} holds no audio.")
    mono = soxr.resample(np.nan_to_num(samples).clip(-1, 1).mean(axis=1), rate, ulaw.RATE)
    speech: bytes = audioop.lin2ulaw((mono.clip(-1, 1) * 32767).astype(np.int16).tobytes(), 2)
    if not any(Vad().feed(speech, "audio/pcmu", settings.TURN_DEFAULTS["server_vad"])):
        raise ValueError(f"{path} is too quiet or too short to count as speech.")
    return speech


def recording_paths(path: Path, calls: int) -> list[Path]:
    """Returns one path for each call. Raises ValueError if any of them cannot be written, without
    touching the others."""
    try:
        if path.is_dir():
            raise ValueError(f"Cannot write {path}: it is a folder.")
        numbered = (path.with_stem(f"{path.stem}-{number}") for number in range(1, calls + 1))
        paths = [path] if calls == 1 else list(numbered)
        for each in paths:
            with each.open("ab") if each.exists() else tempfile.TemporaryFile(dir=each.parent):
                pass
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None
    return paths
