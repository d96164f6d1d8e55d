"""Holds the caller's latest audio, so that a new session can hear what the old one missed.

Positions count the bytes of the call's audio from its start.
"""

from bridge.call.profile import BYTES_PER_MS, BYTES_PER_SECOND

RECENT_BYTES = 5 * BYTES_PER_SECOND
REPLAY_LIMIT_BYTES = 20 * BYTES_PER_SECOND
# Speech that began this recently may not have been reported yet.
DETECTION_LAG_BYTES = BYTES_PER_SECOND // 2
LONGEST_PAUSE_BYTES = 2 * BYTES_PER_SECOND
REPLAY_SETTLE_SECONDS = 1.0

# μ-law keeps its magnitude inverted in the low seven bits. These codes are under -38 dBFS.
_QUIET_CODES = bytes(code for code in range(256) if (~code & 0x7F) < 0x20)


def has_sound(audio: bytes) -> bool:
    """True for 5 ms or more above the level of line noise."""
    return len(audio.translate(None, _QUIET_CODES)) >= 5 * BYTES_PER_MS


class Tape:
    def __init__(self) -> None:
        self.live = False  # whether audio goes to a session as it arrives
        self.start = 0
        self.unanswered_from: int | None = None
        self._audio = bytearray()
        self._examined = 0  # the session has reported any speech before this position
        self._session_start = 0
        self._settled_at = 0.0
        self._pause_bytes = 0

    def __len__(self) -> int:
        return len(self._audio)

    def record(self, audio: bytes) -> None:
        self._audio += audio
        if not self.live:
            self._shorten_pause(audio)
        size = len(self._audio)
        if size > RECENT_BYTES:
            spare = min(size - RECENT_BYTES, self._needed_from() - self.start)
            drop = max(spare, size - REPLAY_LIMIT_BYTES, 0)
            del self._audio[:drop]
            self.start += drop

    def position(self, session_ms: int) -> int:
        """Turns a time in the session's own audio into a position."""
        return min(self._session_start + session_ms * BYTES_PER_MS, self.start + len(self._audio))

    def session_is_alive(self, now: float) -> None:
        # A replay arrives in one burst, and the session takes a moment to work through it.
        if self.live and now >= self._settled_at:
            self.examined_to(self.start + len(self._audio) - DETECTION_LAG_BYTES)

    def examined_to(self, position: int) -> None:
        self._examined = max(self._examined, position)

    def last(self, seconds: int) -> bytes:
        return bytes(self._audio[-seconds * BYTES_PER_SECOND :])

    def unexamined(self) -> bytes:
        return bytes(self._audio[max(self._examined - self.start, 0) :])

    def pause(self) -> None:
        self._examined = self._needed_from()
        self._pause_bytes = 0
        self.live = False

    def resume(self, now: float) -> bytes:
        """Goes live for a new session. Returns the audio that it has to hear first."""
        self._session_start = self._examined = max(self._examined, self.start)
        self._settled_at = now + REPLAY_SETTLE_SECONDS
        self.live = True
        return bytes(self._audio[self._session_start - self.start :])

    def _needed_from(self) -> int:
        if self.unanswered_from is None:
            return self._examined
        return min(self._examined, self.unanswered_from)

    def _shorten_pause(self, audio: bytes) -> None:
        """Cuts the middle out of a long silence, so that a wait on hold cannot push speech out."""
        self._pause_bytes = 0 if has_sound(audio) else self._pause_bytes + len(audio)
        excess = self._pause_bytes - LONGEST_PAUSE_BYTES
        if excess > 0:
            middle = len(self._audio) - LONGEST_PAUSE_BYTES // 2
            del self._audio[middle - excess : middle]
            self._pause_bytes = LONGEST_PAUSE_BYTES
