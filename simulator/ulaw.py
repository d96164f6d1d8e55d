"""Telephone audio: 8 kHz mu-law, and conversions to and from it."""

import audioop
import random
import wave
from pathlib import Path

RATE = 8000
BYTES_PER_MS = 8
FRAME_MS = 20
FRAME_BYTES = FRAME_MS * BYTES_PER_MS
FRAME_SECONDS = FRAME_MS / 1000
SILENCE = b"\xff"

# By the Realtime API's names for its formats. Its PCM is 16 bits at 24 kHz.
FORMAT_BYTES_PER_MS = {"audio/pcmu": 8, "audio/pcma": 8, "audio/pcm": 48}


def repeat(audio: bytes, seconds: float) -> bytes:
    """Loops or cuts `audio` to the nearest whole number of frames, and to at least one."""
    length = max(1, round(seconds / FRAME_SECONDS)) * FRAME_BYTES
    return (audio * (length // len(audio) + 1))[:length]


def encode(audio: bytes, audio_format: str) -> bytes:
    """Converts mu-law to one of the Realtime formats."""
    if audio_format == "audio/pcmu":
        return audio
    linear: bytes = audioop.ulaw2lin(audio, 2)
    if audio_format == "audio/pcma":
        return bytes(audioop.lin2alaw(linear, 2))
    return b"".join(linear[at : at + 2] * 3 for at in range(0, len(linear), 2))


def loudness(audio: bytes, audio_format: str = "audio/pcmu") -> int:
    """Returns the root mean square of the samples, on a 16-bit scale."""
    if audio_format == "audio/pcmu":
        audio = audioop.ulaw2lin(audio, 2)
    elif audio_format == "audio/pcma":
        audio = audioop.alaw2lin(audio, 2)
    return int(audioop.rms(audio, 2))


def hiss(seconds: float) -> bytes:
    """Returns white noise that is as loud as speech."""
    dice = random.Random(0)
    return repeat(bytes(dice.choice(b"\x28\x38\xa8\xb8") for _ in range(RATE)), seconds)


def is_hiss(frame: bytes) -> bool:
    """Tells white noise from a voice, by how often the samples change sign."""
    return bool(1 / 3 < audioop.cross(audioop.ulaw2lin(frame, 2), 2) / len(frame) < 2 / 3)


def write_wav(path: str | Path, audio: bytes) -> None:
    """Saves mu-law as 16-bit PCM, which every player opens."""
    with Path(path).open("wb") as file, wave.open(file, "wb") as wav:
        wav.setnchannels(1)
        wav.setsampwidth(2)
        wav.setframerate(RATE)
        wav.writeframes(audioop.ulaw2lin(audio, 2))
