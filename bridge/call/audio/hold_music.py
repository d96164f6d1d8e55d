"""Loops hold music, sent just ahead of the caller's ear so that it can stop at any moment."""

from bridge.call.audio.playback import Clip, Playback, PlaybackState
from bridge.call.profile import BYTES_PER_SECOND

CHUNK_SECONDS = 0.2
LEAD_SECONDS = 0.3


class HoldMusic:
    def __init__(self, playback: Playback, music: bytes) -> None:
        self.deadline: float | None = None
        self._playback = playback
        self._music = music
        self._clip: Clip | None = None

    @property
    def playing(self) -> bool:
        return self._clip is not None

    def start_at(self, at: float) -> None:
        if self.deadline is None or (not self.playing and at < self.deadline):
            self.deadline = at

    def stop(self) -> bool:
        """Returns whether any music was sent. Unlike `end`, it leaves the queue alone."""
        played = self.playing
        self.deadline = self._clip = None
        return played

    def end(self, now: float) -> None:
        if self.stop():
            self._playback.interrupt(now)

    def advance(self, now: float) -> None:
        if self.deadline is None or now < self.deadline:
            return
        if self._clip is None:
            # An answer that is still playing covers the gap better than music does.
            if self._playback.state is not PlaybackState.IDLE:
                return
            self._clip = Clip()
        self.deadline = max(self.deadline, now - LEAD_SECONDS)
        while self.deadline <= now:
            start = self._clip.sent_bytes % len(self._music)
            chunk = self._music[start : start + int(CHUNK_SECONDS * BYTES_PER_SECOND)]
            self._playback.play(self._clip, chunk, now)
            self.deadline += len(chunk) / BYTES_PER_SECOND
