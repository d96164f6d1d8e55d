"""Finds sound in μ-law audio by its level. It cannot tell a voice from any other noise."""

import audioop

from bridge.call.profile import BYTES_PER_MS, BYTES_PER_SECOND

# Levels are root mean squares on a 16-bit scale. 400 is -38 dBFS, just above a phone line's noise.
QUIET_LEVEL = 400
WINDOW_BYTES = 40 * BYTES_PER_MS
SHORTEST_WORD_BYTES = 160 * BYTES_PER_MS

# μ-law keeps its magnitude inverted in the low seven bits. These codes are under -38 dBFS.
_QUIET_CODES = bytes(code for code in range(256) if (~code & 0x7F) < 0x20)


def has_sound(audio: bytes) -> bool:
    """Returns whether the audio has 5 ms or more that is louder than a phone line's noise."""
    return len(audio.translate(None, _QUIET_CODES)) >= 5 * BYTES_PER_MS


def levels(audio: bytes) -> list[int]:
    """Returns the level of each whole window."""
    linear, size = audioop.ulaw2lin(audio, 2), 2 * WINDOW_BYTES
    return [audioop.rms(linear[at : at + size], 2) for at in range(0, len(linear) - size + 1, size)]


def word_level(audio: bytes) -> int:
    """Returns the highest level that lasts as long as a word in all, or 0 if none does."""
    loudest = sorted(levels(audio), reverse=True)[SHORTEST_WORD_BYTES // WINDOW_BYTES - 1 :]
    return loudest[0] if loudest else 0


def find_speech(audio: bytes, louder_than: float = QUIET_LEVEL) -> int | None:
    """Returns the offset at which loud sound begins, or None if there is too little for a word."""
    if not has_sound(audio):
        return None
    loud = [index for index, level in enumerate(levels(audio)) if level > louder_than]
    return loud[0] * WINDOW_BYTES if len(loud) * WINDOW_BYTES >= SHORTEST_WORD_BYTES else None


def seconds_since_speech(audio: bytes) -> float:
    """Returns the length of the quiet at the end, or 0 if there is too little sound for a word."""
    if find_speech(audio) is None:
        return 0.0
    last = max(index for index, level in enumerate(levels(audio)) if level > QUIET_LEVEL)
    return (len(audio) - (last + 1) * WINDOW_BYTES) / BYTES_PER_SECOND
