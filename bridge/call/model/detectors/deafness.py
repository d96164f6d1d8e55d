"""Detects a deaf session: one that answers pings but ignores the caller's audio.

We can measure only loudness, so sound that the session does not report may be speech or just noise.
To find out, a rival is given the same sound (see `race`). If the rival reports speech, it takes the
call over. Otherwise the rival is closed, and the caller has noticed nothing.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from bridge import causes
from bridge.call import events
from bridge.call.audio import loudness
from bridge.call.audio.replay_buffer import ReplayBuffer
from bridge.call.events import Failure
from bridge.call.model.detectors.liveness import UNSEEN_STALL_SECONDS
from bridge.call.model.leg import ModelLeg, Proof, SuspectedFault
from bridge.call.model.race import Race
from bridge.call.profile import BYTES_PER_MS, BYTES_PER_SECOND

# A session may receive this much further audio before it reports that speech has begun or ended.
REPORT_LAG_BYTES = 750 * BYTES_PER_MS
# Audio is examined in steps of at least this size, and each step overlaps the last by this much.
STEP_BYTES = 300 * BYTES_PER_MS
LONGEST_SUSPICION_SECONDS = 12.0  # if no race can start in this time, the sound counts as noise
# After noise, only louder sound raises an alarm. This backoff doubles with each false alarm.
LOUDER_BY = 1.5
FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 15.0, 240.0
OPENING_BYTES = BYTES_PER_SECOND  # The caller's voice is measured over this much of a turn.
PAUSE_SHARE = 0.25  # In mid-turn, sound below this share of the voice's level counts as a pause.
HIDING_SHARE = 0.5  # The backoff after noise of this share of that level could hide the caller too.
# Two sessions may differ by this much on where the same turn ends.
SAME_END_BYTES = 300 * BYTES_PER_MS


class TurnSettings(Protocol):
    """How the session has been told to detect the caller's turns."""

    @property
    def prefix_padding_ms(self) -> int: ...
    @property
    def turn_ends_within_ms(self) -> int | None: ...


class Listener(Protocol):
    """What the detector needs from a conversation, to know what the session in use has heard."""

    @property
    def replay_buffer(self) -> ReplayBuffer: ...
    @property
    def is_listening(self) -> bool: ...
    @property
    def caller_speaking(self) -> bool: ...
    @property
    def caller_active_at(self) -> float: ...
    @property
    def is_responding(self) -> bool: ...


@dataclass(frozen=True, slots=True)
class _UnreportedSound:
    since: float  # when the session began to ignore the caller, if it is deaf
    noticed_at: float
    mid_turn: bool  # the session reported the start of the speech, but not its end


@dataclass(slots=True)
class _Backoff:
    until: float = 0.0
    seconds: float = FIRST_BACKOFF_SECONDS

    def begin(self, now: float) -> None:
        self.until = now + self.seconds
        self.seconds = min(2 * self.seconds, LONGEST_BACKOFF_SECONDS)

    def end(self) -> None:
        self.until = 0.0


class DeafnessDetector:
    def __init__(self, settings: TurnSettings, dialogue: Listener, model: ModelLeg) -> None:
        self.suspected: SuspectedFault | None = None  # set while a rival is wanted
        self.deadline: float | None = None
        self._settings = settings
        self._dialogue = dialogue
        self._replay_buffer = dialogue.replay_buffer
        self._model = model
        self._liveness = model.liveness
        self._session: int | None = None  # the session that is listening to the caller
        self._unreported: _UnreportedSound | None = None
        # These are positions in the replay buffer.
        self._reported_to = self._examined_to = self._last_turn_end = 0
        self._noise_level = 0  # of the last sound that no session took for speech
        self._voice_level = 0  # of the last turn, once there has been one
        self._unmeasured_from: int | None = None  # the start of a turn that is not measured yet
        # These are apart, because noise on the line does not explain a turn that never ends, and
        # such a turn does not make the caller's voice noise.
        self._noise_backoff, self._mid_turn_backoff = _Backoff(), _Backoff()

    @property
    def has_unreported_sound(self) -> bool:
        """Whether the caller may have said something that the session has not reported."""
        return self._unreported is not None

    @property
    def unchecked_from(self) -> int:
        """The position after which there may be speech that no session has had time to report."""
        return max(self._reported_to, self._replay_buffer.end - REPORT_LAG_BYTES)

    def end_backoff(self) -> None:
        """Makes the next unreported sound start a race, whatever the false alarms so far."""
        self._noise_backoff.end()
        self._mid_turn_backoff.end()

    def receive(self, event: events.SpeechStarted | events.SpeechStopped) -> None:
        """Notes a report of speech from the session in use."""
        if self._session is not None:
            self._clear()
            if isinstance(event, events.SpeechStarted):
                self._unmeasured_from = self._replay_buffer.position(event.audio_start_ms)
            else:
                position = self._replay_buffer.position(event.audio_end_ms)
                self._reported_to, self._last_turn_end = max(self._reported_to, position), position
                self._mid_turn_backoff = _Backoff()
                self._measure_voice()
                self._forget_backoff_that_hides_voice()

    def follow_session(self) -> None:
        """Starts afresh if the session has changed, or is not being sent the caller's audio."""
        session = self._model.session if self._replay_buffer.live else None
        if session != self._session:
            self._clear()
            self._session = session
            self._reported_to = self._examined_to = self._replay_buffer.session_start
            self._last_turn_end = self._replay_buffer.session_start
        if session is not None and not self._dialogue.is_listening:
            self._clear()
            self._reported_to = self._examined_to = self._replay_buffer.end

    def advance(self, race: Race[Any] | None, now: float) -> None:
        """Examines new audio, and decides whether a rival is wanted, or is wanted any longer."""
        self.examine(now)
        if self._unreported:
            self._judge(
                self._unreported, race if race and not race.fault.needs_reply else None, now
            )

    def examine(self, now: float) -> None:
        """Looks through the newest audio for sound that the session should have reported."""
        self.follow_session()
        buffer, end = self._replay_buffer, self._replay_buffer.end - REPORT_LAG_BYTES
        if self._session is None or self._unreported or end - self._examined_to < STEP_BYTES:
            return
        start = max(self._examined_to - STEP_BYTES, self._reported_to, buffer.start)
        self._examined_to = end
        if self._dialogue.caller_speaking:
            self._reported_to = end
            if now >= self._mid_turn_backoff.until and self._turn_should_have_ended(now):
                self._suspect(buffer.needed_from, now, mid_turn=True)
            return
        noise_level = self._noise_level * LOUDER_BY if now < self._noise_backoff.until else 0
        louder_than = max(noise_level, loudness.QUIET_LEVEL)
        offset = loudness.find_speech(buffer.between(start, end), louder_than)
        if offset is not None:
            padded = start + offset - self._settings.prefix_padding_ms * BYTES_PER_MS
            self._suspect(max(padded, self._reported_to), now, mid_turn=False)

    def _turn_should_have_ended(self, now: float) -> bool:
        """Returns whether the caller has been quiet for long enough to end a turn. Crackle and
        hiss that are much softer than their voice count as quiet."""
        if (pause_ms := self._settings.turn_ends_within_ms) is None:
            return False
        seconds = pause_ms / 1000 + REPORT_LAG_BYTES / BYTES_PER_SECOND
        if now < self._dialogue.caller_active_at + seconds:
            return False
        self._measure_voice()
        louder_than = max(self._voice_level * PAUSE_SHARE, loudness.QUIET_LEVEL)
        return loudness.find_speech(self._replay_buffer.latest_audio(seconds), louder_than) is None

    def _measure_voice(self) -> None:
        if (start := self._unmeasured_from) is not None:
            end = start + self._settings.prefix_padding_ms * BYTES_PER_MS + OPENING_BYTES
            opening = self._replay_buffer.between(start, end)
            self._voice_level = loudness.word_level(opening) or self._voice_level
            self._unmeasured_from = None

    def _forget_backoff_that_hides_voice(self) -> None:
        """Keeps noise that is nearly as loud as the caller from hiding a deaf session for long."""
        if 0 < self._voice_level * HIDING_SHARE <= self._noise_level:
            self._noise_backoff = _Backoff()

    def _suspect(self, position: int, now: float, mid_turn: bool) -> None:
        buffer = self._replay_buffer
        buffer.keep_unreported(position)
        # In mid-turn, the fault dates only from when the session should have reported the end.
        ignored_bytes = REPORT_LAG_BYTES if mid_turn else buffer.end - position
        since = now - ignored_bytes / BYTES_PER_SECOND
        self._unreported = _UnreportedSound(since, max(now, buffer.settled_at), mid_turn)
        self.deadline = self._unreported.noticed_at + UNSEEN_STALL_SECONDS

    def _judge(self, sound: _UnreportedSound, race: Race[Any] | None, now: float) -> None:
        if sound.mid_turn and self._dialogue.is_responding:
            self._clear()  # the turn is being answered, and must not be answered twice
            return
        # If the network has stalled, the session has not had the audio yet. A pong proves it has.
        if self._liveness.has_caught_up_with(sound.noticed_at, now):
            proof = Proof.SPEECH_END if sound.mid_turn else Proof.SPEECH_START
            after = self._last_turn_end + SAME_END_BYTES
            self.suspected = SuspectedFault(
                Failure(causes.DEAF), sound.since, proof, ends_after=after
            )
        self.deadline = race.ends_at if race else sound.noticed_at + LONGEST_SUSPICION_SECONDS
        if now >= self.deadline:
            self._back_off(sound, race, now)
        elif not self.suspected and now < sound.noticed_at + UNSEEN_STALL_SECONDS:
            self.deadline = sound.noticed_at + UNSEEN_STALL_SECONDS  # in case no pong ever comes

    def _back_off(self, sound: _UnreportedSound, race: Race[Any] | None, now: float) -> None:
        """Concludes that the alarm was false, and ignores others like it for a while."""
        buffer = self._replay_buffer
        noise = race.excerpt if race else buffer.needed()
        if sound.mid_turn:
            self._mid_turn_backoff.begin(now)
        else:
            self._noise_level = max(loudness.levels(buffer.between(*noise)), default=0)
            self._forget_backoff_that_hides_voice()
            self._noise_backoff.begin(now)
        self._reported_to = self._examined_to = noise.end
        self._clear()

    def _clear(self) -> None:
        self._unreported = self.suspected = self.deadline = None
        self._replay_buffer.keep_unreported(None)
