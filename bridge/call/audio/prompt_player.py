"""Plays the recorded prompts that announce trouble: the apology and the last resort."""

from typing import Literal

from bridge.call.audio.playback import Clip, Playback
from bridge.call.profile import Prompts
from bridge.call.recorder import Recorder
from bridge.records import MomentKind

PromptKind = Literal["apology", "goodbye", "transfer"]


class PromptPlayer:
    """Plays a prompt, and tracks how much of the latest prompt the caller has heard."""

    def __init__(self, playback: Playback, prompts: Prompts, recorder: Recorder) -> None:
        self._playback = playback
        self._prompts = prompts
        self._recorder = recorder
        self._clip = Clip()

    @property
    def playing(self) -> bool:
        return self._clip.played_bytes < self._clip.sent_bytes and not self._clip.abandoned

    @property
    def was_heard(self) -> bool:
        """Whether the caller has heard any part of the latest prompt."""
        return self._clip.played_bytes > 0

    def play(self, kind: PromptKind, now: float) -> None:
        self._clip = Clip()
        self._playback.play(self._clip, getattr(self._prompts, kind), now)
        self._recorder.moment(MomentKind.PROMPT, now, kind)

    def forget(self) -> None:
        """Stops tracking the latest prompt, so that it counts as neither playing nor heard."""
        self._clip = Clip()
