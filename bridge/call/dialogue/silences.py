"""Looks after the silences of a working call: a slow tool, a slow reply, a silent caller."""

from enum import Enum, auto

from bridge.call.audio.hold_music import HoldMusic
from bridge.call.audio.playback import Clip, Playback, PlaybackState
from bridge.call.dialogue import model_messages
from bridge.call.dialogue.dialogue import Dialogue, EndReason
from bridge.call.model.deafness import DeafnessDetector
from bridge.call.profile import Profile

HOLD_AFTER_FILLER_SECONDS = 1.5
HOLD_FOR_REPLY_SECONDS = 3.0


class Step(Enum):
    FILLER = auto()
    HOLD = auto()
    PROMPT = auto()
    LET_GO = auto()


class Silences:
    def __init__(
        self,
        profile: Profile,
        filler: bytes,
        dialogue: Dialogue,
        playback: Playback,
        hold_music: HoldMusic,
        deafness: DeafnessDetector,
    ) -> None:
        self.deadline: float | None = None
        self._profile = profile
        self._filler = filler
        self._dialogue = dialogue
        self._playback = playback
        self._hold_music = hold_music
        self._deafness = deafness
        self._filler_said = False
        self._waiting_since = 0.0  # through any run of replies and tools
        self._prompted_at: float | None = None

    def advance(self, now: float) -> None:
        self.deadline = None
        dialogue, responses = self._dialogue, self._dialogue.responses
        if responses is None or not dialogue.replay_buffer.live:
            self._prompted_at = None  # an outage may have swallowed the prompt, or the reply to it
            return
        tool_since, reply_since = dialogue.tools.running_since, responses.waiting_since
        waiting = tool_since is not None or reply_since is not None
        # A model that has said "let me check" has been its own filler.
        self._filler_said = waiting and (self._filler_said or responses.has_spoken)
        self._waiting_since = (self._waiting_since or now) if waiting else 0.0
        if not (waiting and self._hold_music.playing):
            self._hold_music.end(now)
        busy = responses.caller_speaking or dialogue.keypad.deadline is not None
        if busy or self._hold_music.playing or self._playback.state is not PlaybackState.IDLE:
            return
        step, since, seconds = self._next_step(tool_since, reply_since)
        self.deadline = max(since, self._playback.idle_since, dialogue.caller_active_at) + seconds
        may_prompt = not (self._deafness.has_unreported_sound or dialogue.ending)
        if now >= self.deadline and (may_prompt or step in (Step.FILLER, Step.HOLD)):
            self._take(step, now)

    def _next_step(
        self, tool_since: float | None, reply_since: float | None
    ) -> tuple[Step, float, float]:
        """What comes next, and after how many seconds of silence from when."""
        if tool_since is not None and not self._filler_said:
            return Step.FILLER, tool_since, self._profile.filler_after_seconds
        if tool_since is not None:
            return Step.HOLD, tool_since, HOLD_AFTER_FILLER_SECONDS
        if reply_since is not None and self._dialogue.rate_limit.is_long:
            return Step.HOLD, self._waiting_since, self._profile.hold_after_seconds
        if reply_since is not None:
            since = min(reply_since, self._waiting_since + HOLD_FOR_REPLY_SECONDS)
            return Step.HOLD, since, HOLD_FOR_REPLY_SECONDS
        if self._prompted_at is None or self._dialogue.caller_active_at > self._prompted_at:
            return Step.PROMPT, 0.0, self._profile.idle_after_seconds
        return Step.LET_GO, self._prompted_at, self._profile.idle_after_seconds

    def _take(self, step: Step, now: float) -> None:
        """The model speaks to a silent caller itself, so that it is in their language."""
        match step:
            case Step.FILLER:
                self._filler_said = True
                self._playback.play(Clip(), self._filler, now)
            case Step.HOLD:
                self._hold_music.start_at(now)
            case Step.PROMPT:
                self._prompted_at = now
                self._deafness.forget_noise()  # so that nobody who talks is let go untested
                self._dialogue.instruct(model_messages.STILL_THERE, now)
            case Step.LET_GO:
                self._dialogue.ending = EndReason.SILENT
                self._dialogue.instruct(model_messages.LET_GO, now)
        if step in (Step.PROMPT, Step.LET_GO):
            self._dialogue.advance(now)
            self.deadline = now + HOLD_FOR_REPLY_SECONDS
