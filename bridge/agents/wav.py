"""Converts between WAV files and the raw μ-law in which prompts are stored."""

import audioop
from io import BytesIO

import numpy as np
import soundfile
import soxr

from bridge.call.profile import BYTES_PER_SECOND

FILE_LIMIT_BYTES = 50 * 1024 * 1024
SHORTEST_SECONDS = 0.3
LONGEST_MUSIC_SECONDS = 180
LONGEST_SPEECH_SECONDS = 20
# Peak levels, as shares of full scale. Music is quieter, because it plays for longer.
MUSIC_PEAK = 0.25
SPEECH_PEAK = 0.6


def check(content: bytes, kind: str) -> None:
    """Checks the format and length in a file's header. Raises ValueError for the uploader."""
    try:
        found = soundfile.info(BytesIO(content))
    except soundfile.SoundFileError:
        raise ValueError("This is not a WAV file that can be read. Export it as PCM WAV.") from None
    if found.format not in ("WAV", "WAVEX", "RF64"):
        raise ValueError(f"This file is {found.format}, not WAV. Export it as PCM WAV.")
    longest = LONGEST_MUSIC_SECONDS if kind == "hold" else LONGEST_SPEECH_SECONDS
    if not SHORTEST_SECONDS <= found.duration <= longest:
        allowed = f"from {SHORTEST_SECONDS} to {longest} s"
        raise ValueError(f"This lasts {found.duration:.1f} s. It has to last {allowed}.")


def to_ulaw(content: bytes, kind: str) -> bytes:
    """Mixes a WAV file to mono, resamples and levels it. Raises ValueError for the uploader."""
    check(content, kind)
    try:
        samples, rate = soundfile.read(BytesIO(content), dtype="float32", always_2d=True)
    except soundfile.SoundFileError:
        raise ValueError("This WAV file is damaged. Export it again.") from None
    mono = soxr.resample(
        np.nan_to_num(samples, posinf=0, neginf=0).mean(axis=1), rate, BYTES_PER_SECOND
    )
    peak = float(np.abs(mono).max(initial=0))
    if not peak > 0.001:
        raise ValueError("This file is silent.")
    level = (MUSIC_PEAK if kind == "hold" else SPEECH_PEAK) / peak
    return bytes(audioop.lin2ulaw((mono * level * 32767).astype(np.int16).tobytes(), 2))


def from_ulaw(audio: bytes) -> bytes:
    """Returns μ-law audio as a 16-bit PCM WAV file, which every browser plays."""
    file, samples = BytesIO(), np.frombuffer(audioop.ulaw2lin(audio, 2), np.int16)
    soundfile.write(file, samples, BYTES_PER_SECOND, format="WAV")
    return file.getvalue()
