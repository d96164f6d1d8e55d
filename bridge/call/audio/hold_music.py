"""Loops hold music. It is sent only just ahead of playback, so that it can stop at any moment.

The music itself is the agent's own, or else the one that `tools/render_audio.py` renders.
"""

from bridge.call.audio.playback import Clip, Playback, PlaybackState
from bridge.call.profile import BYTES_PER_SECOND
from bridge.call.recorder import Recorder
from bridge.records import MomentKind

CHUNK_SECONDS = 0.2
LEAD_SECONDS = 0.3


class HoldMusic:
    def __init__(self, playback: Playback, music: bytes, recorder: Recorder) -> None:
        self.deadline: float | None = None  # when the music starts, or its next chunk is due
        self._playback = playback
        self._music = music
        self._recorder = recorder
        self._clip: Clip | None = None
        self._on_hold_since: float | None = None

    @property
    def playing(self) -> bool:
        return self._clip is not None

    def start_at(self, at: float) -> None:
        """Schedules the music, unless it is already playing or is due to start earlier."""
        if self.deadline is None or (not self.playing and at < self.deadline):
            self.deadline = at

    def stop_sending(self) -> bool:
        """Sends no more music, and returns whether any was playing. Twilio's queue plays on."""
        played = self.playing
        self.deadline = self._clip = None
        return played

    def stop_and_clear(self, now: float) -> None:
        """Stops the music, and clears Twilio's queue if any was playing."""
        if self.stop_sending():
            self._playback.interrupt(now)

    def record_length(self, now: float) -> None:
        """Records a moment with the length of the hold, once the music has stopped."""
        if self._clip is not None:
            self._on_hold_since = self._on_hold_since or now
        elif self._on_hold_since is not None:
            self._recorder.moment(MomentKind.HOLD, now, seconds=now - self._on_hold_since)
            self._on_hold_since = None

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
