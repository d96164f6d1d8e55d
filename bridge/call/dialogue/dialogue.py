"""Carries the conversation between the caller and whichever session is in use."""

from enum import Enum

from bridge import causes
from bridge.call import events
from bridge.call.audio.hold_music import HoldMusic
from bridge.call.audio.loudness import has_sound
from bridge.call.audio.playback import Playback, PlaybackState
from bridge.call.audio.replay_buffer import Excerpt, ReplayBuffer
from bridge.call.checkpoint import Additions, SavedDialogue
from bridge.call.commands import (
    AddMessage,
    AppendAudio,
    Command,
    DeleteItem,
    TruncateItem,
)
from bridge.call.dialogue import model_messages
from bridge.call.dialogue.keypad.masking import Keypad
from bridge.call.dialogue.responses import AUTO_RESPONSE_SECONDS, NoReply, Responses
from bridge.call.dialogue.summary import Summariser
from bridge.call.dialogue.tools import Tools
from bridge.call.dialogue.transcript import Transcript, Turn
from bridge.call.model.rate_limit import RateLimit
from bridge.call.profile import (
    BYTES_PER_MS,
    BYTES_PER_SECOND,
    Profile,
)
from bridge.call.recorder import Recorder
from bridge.records import Speaker, ToolResult


class EndReason(Enum):
    """Why the call is to end, once the goodbye has been heard."""

    END = causes.END_CALL
    TRANSFER = causes.TRANSFER_CALL
    SILENT = causes.CALLER_SILENT
    TOO_LONG = causes.CALL_TOO_LONG


class Dialogue:
    """A session is attached, then opened to the caller, and at last detached."""

    def __init__(
        self,
        out: list[Command],
        profile: Profile,
        playback: Playback,
        hold_music: HoldMusic,
        recorder: Recorder,
        secret: bytes,
    ) -> None:
        self.replay_buffer = ReplayBuffer()
        self.keypad = Keypad(secret)
        self.transcript = Transcript(recorder, self.keypad.mask)
        self.tools = Tools(out, profile, recorder)
        self.summariser = Summariser(out, self.transcript, self.tools)
        self.rate_limit = RateLimit(profile.retry_for_seconds)
        self.responses: Responses | None = None
        self.ending: EndReason | None = None
        self.answer_was_cut = False
        self.result_unspoken = False  # the model has a tool's result, and has not spoken since
        self.caller_active_at = 0.0
        self._out = out
        self._profile = profile
        self._playback = playback
        self._hold_music = hold_music
        self.turn_ended_at: float | None = None
        self.session = 0
        self._answer_owed = False
        self._caller_muted = False  # the caller is not listened to until the agent has finished

    @property
    def deadlines(self) -> list[float | None]:
        reply = self.responses.deadline if self.responses else None
        return [reply, self.keypad.deadline, self.summariser.deadline]

    @property
    def is_listening(self) -> bool:
        """Whether the caller's audio goes to a session."""
        return self.replay_buffer.live and not (self._caller_muted or self.ending_is_final)

    @property
    def caller_speaking(self) -> bool:
        return self.responses is not None and self.responses.caller_speaking

    @property
    def is_responding(self) -> bool:
        return self.responses is not None and self.responses.under_way

    @property
    def is_idle(self) -> bool:
        """Nobody speaks or is about to, and no tool runs."""
        responses = self.responses
        return (
            not (responses and (responses.owed or responses.caller_speaking))
            and self.tools.running_since is None
            and not (self.replay_buffer.live and self.keypad.deadline is not None)
            and self._playback.state is PlaybackState.IDLE
        )

    @property
    def between_turns(self) -> bool:
        """Whether the session can be changed without anyone noticing."""
        return self.replay_buffer.live and self.is_idle and self.summariser.deadline is None

    @property
    def can_move(self) -> bool:
        """Whether the call can change nodes with nothing lost. Speech is reported late, so the
        tape has to be quiet too."""
        return self.between_turns and not has_sound(self.replay_buffer.unexamined())

    @property
    def ending_is_final(self) -> bool:
        """The caller cannot talk the call out of these, or cut their announcement short."""
        return self.ending in (EndReason.TRANSFER, EndReason.TOO_LONG)

    @property
    def version(self) -> object:
        """Changes when something that is saved does, beyond what the ledger records."""
        transcript, keyed = self.transcript, len(self.keypad.hashes)
        return self.is_idle, self.ending, transcript.mid_answer, transcript.summary, keyed

    @property
    def greeting_owed(self) -> bool:
        return self._profile.speaks_first and not (self.transcript.begun or self.tools.runs)

    def save(self) -> SavedDialogue:
        transcript, responses, mask = self.transcript, self.responses, self.keypad.mask
        turns = transcript.save()
        playing = self._playback.state is not PlaybackState.IDLE and bool(turns) and turns[-1].cut
        cut = self.answer_was_cut or transcript.mid_answer or playing
        replying = responses is not None and (responses.owed or responses.caller_speaking)
        return SavedDialogue(
            turns=turns,
            summary=mask(transcript.summary),
            summary_covers=transcript.summary_covers,
            runs=self.tools.save(mask),
            begun=transcript.begun,
            answer_owed=self._answer_owed or cut or replying,
            answer_was_cut=cut,
            ending=self.ending.value if self.ending else "",
        )

    def save_additions(self) -> Additions:
        keypad = self.keypad
        hashes = None if keypad.masks_every_number else tuple(sorted(keypad.hashes))
        return Additions(hashes, self.tools.results, self.tools.turns)

    def restore(
        self, saved: SavedDialogue, additions: Additions, first_number: int, now: float
    ) -> None:
        self.transcript.restore(saved, first_number, now)
        self.tools.restore(saved.runs, additions, first_number)
        self._answer_owed, self.answer_was_cut = saved.answer_owed, saved.answer_was_cut
        self.ending = next((each for each in EndReason if each.value == saved.ending), None)
        self.keypad.hashes = set(additions.key_hashes or ())
        if additions.key_hashes is None and self._profile.hears_keypad:
            speakers = {turn.speaker for turn in saved.turns}
            self.keypad.masks_every_number = not speakers or Speaker.KEYPAD in speakers

    def briefing(self, session: int, apologised: bool = False) -> AddMessage | None:
        """What a new session has to be told, if it took over now."""
        if self.greeting_owed:
            return model_messages.opening(session, self._profile)
        transcript, runs = self.transcript, self.tools.runs
        replayed = transcript.to_replay(self.replay_buffer.start)
        turns = [turn for turn in transcript.turns if turn not in replayed]
        if not (turns or runs or transcript.begun):
            return None
        cut = self.answer_was_cut
        return model_messages.restoration(session, transcript, runs, apologised, cut, turns)

    def brief_rival(self, rival: int) -> tuple[AddMessage | None, Excerpt]:
        """Sends a rival the call's context and the audio that awaits an answer. Returns both."""
        briefing, excerpt = (
            self.briefing(rival),
            Excerpt(self.replay_buffer.needed_from, self.replay_buffer.end),
        )
        self._out += [briefing] if briefing else []
        self._replay(rival, self.replay_buffer.between(*excerpt))
        return briefing, excerpt

    def attach(self, session: int, apologised: bool, briefed: bool) -> None:
        # A replacement session that speaks unasked is most likely saying hello again.
        self.responses = Responses(
            self._out,
            session,
            self._profile.reply_within_seconds,
            may_speak_unasked=not (self.session or self.transcript.begun),
            rate_limit=self.rate_limit,
        )
        self.session = session
        self._answer_owed |= bool(self.tools.deliver(session))
        if not briefed and (briefing := self.briefing(session, apologised)):
            self._out.append(briefing)

    def open(self, now: float, given: Excerpt | None = None) -> None:
        """Lets the attached session hear the caller, starting with what went unanswered, apart
        from any of it that it was `given` as a rival."""
        if self.responses is None or self.replay_buffer.live:
            return
        self.caller_active_at = self.caller_active_at or now
        replay = self.replay_buffer.resume(now, given)
        if self.greeting_owed or self._answer_owed:
            # Replayed speech draws a response by itself, and asking as well would draw two.
            spoke = given or (has_sound(replay) and not self.greeting_owed)
            self.responses.want(now, AUTO_RESPONSE_SECONDS if spoke else 0.0)
            self.responses.advance(now)
        self._answer_owed = self.answer_was_cut = False
        self._replay(self.session, replay)
        self.advance(now)

    def detach(self) -> None:
        if self.responses is None:
            return
        self.answer_was_cut |= self.transcript.mid_answer
        self.turn_ended_at = None  # the wait is an outage's now, and not the model's
        self.replay_buffer.pause()
        self.tools.session_ended()
        self.rate_limit.session_ended()
        waiting = self.transcript.session_ended(self.replay_buffer.start)
        # A session that had only called a tool owes nothing until that tool has finished.
        owed = self.responses.owed and self.tools.running_since is None
        self._answer_owed |= waiting or owed or self.answer_was_cut
        self.replay_buffer.unanswered_from = self.responses = self.summariser.deadline = None

    def stream_lost(self, now: float) -> None:
        self.detach()
        self._hold_music.stop()
        if self.transcript.cut(self._playback.abandon(now), now):
            self.answer_was_cut = self._answer_owed = True

    def stop_playback(self, now: float) -> list[Turn]:
        """Stops whatever is playing, and tells the session how much of its answers was heard."""
        self._hold_music.stop()
        cut = self.transcript.cut(self._playback.interrupt(now), now)
        for turn in cut:
            if turn.item_id is None:
                continue
            if turn.clip.played_bytes:
                played_ms = turn.clip.played_bytes // BYTES_PER_MS
                self._out.append(TruncateItem(self.session, turn.item_id, played_ms))
            else:
                self._out.append(DeleteItem(self.session, turn.item_id))
        return cut

    def instruct(self, text: str, now: float) -> None:
        """Tells the model to say something. It can call no tool in place of that."""
        if self.responses is not None:
            self._out.append(AddMessage(self.session, "system", text))
            self.responses.follow_up(now, words_only=True)

    def force_turn_end(self, silence: bytes) -> None:
        """Ends a turn that the caller's sound never would. The session hears `silence`, and then
        nothing until its answer has been played, or the same sound would interrupt that."""
        self._caller_muted = True
        self._out.append(AddMessage(self.session, "system", model_messages.LONG_TURN))
        self.append_silence(silence)

    def announce_time_limit(self, now: float) -> None:
        if self.responses is not None and not self.responses.caller_speaking:
            self.ending = EndReason.TOO_LONG
            self.instruct(model_messages.TOO_LONG, now)

    def append_silence(self, silence: bytes) -> None:
        self.replay_buffer.record(silence)
        self._out.append(AppendAudio(self.session, silence))

    def summarise(self, now: float) -> None:
        self.summariser.ask(self.session, now, new_turns=1)

    def on_audio(self, audio: bytes) -> int | None:
        if self._caller_muted or (self.ending is not None and self.ending_is_final):
            return None
        self.replay_buffer.record(audio)
        return self.session if self.replay_buffer.live else None

    def key_pressed(self, key: str, now: float) -> None:
        self.caller_active_at, remembered = now, len(self.keypad.hashes)
        self.keypad.remember(key)
        if len(self.keypad.hashes) > remembered:
            self.transcript.mask_again(now)
        if self._profile.hears_keypad and not self.ending_is_final:
            self.keypad.press(key, now)
            if self.responses is not None and self.replay_buffer.live:
                self.responses.interrupt(now, cancel=True)
                self._caller_interrupted(now)

    def receive(self, event: events.SessionEvent, now: float) -> None:
        """Takes in what the session reports of the caller. `Answers` has had the event first."""
        responses = self.responses
        if responses is None:
            return
        self.replay_buffer.session_is_alive(now)
        # Until the session is open to the caller it has heard nobody, whatever it says.
        written = isinstance(event, events.SpeechTranscribed | events.TranscriptionFailed)
        if self.replay_buffer.live and (written or not self.ending_is_final):
            self._receive_speech(responses, event, now)
        self.replay_buffer.unanswered_from = self.transcript.unanswered_from

    def advance(self, now: float) -> NoReply | None:
        responses = self.responses
        if responses is None or not self.replay_buffer.live:
            return None
        if keys := self.keypad.take_entry(now):
            self.transcript.keyed(keys, now)
            self.tools.caller_spoke()
            self._out.append(model_messages.keyed(self.session, keys))
            if not responses.caller_speaking:
                responses.turn_ended(now)
                responses.follow_up(now)
        self.tools.advance(now)
        finished = self.tools.deliver(self.session)
        self._out += [
            model_messages.late_result(self.session, r) for r in finished if not r.call_ids
        ]
        self.result_unspoken |= bool(finished)
        if finished and self.tools.running_since is None:
            responses.follow_up(now)
        if self.ending is EndReason.END and any(r.result != ToolResult.REPEATED for r in finished):
            self.ending = None  # it chose to hang up before it knew the result
            self._out.append(AddMessage(self.session, "system", model_messages.NOT_ENDED_YET))
        self._caller_muted = self._caller_muted and not self.is_idle
        self.summariser.advance(now)
        if not responses.owed:
            self.summariser.ask(self.session, now)
        return responses.advance(now)

    def _replay(self, session: int, audio: bytes) -> None:
        for start in range(0, len(audio), BYTES_PER_SECOND):
            self._out.append(AppendAudio(session, audio[start : start + BYTES_PER_SECOND]))

    def _caller_interrupted(self, now: float) -> None:
        self.caller_active_at, self.turn_ended_at = now, None
        for turn in self.stop_playback(now):
            if turn.item_id is None:  # this session was told that it had all been said
                self._out.append(model_messages.heard_only(self.session, turn))
        if self.ending and not self.ending_is_final:
            self.ending = None
            self._out.append(AddMessage(self.session, "system", model_messages.NOT_ENDED))

    def _receive_speech(self, responses: Responses, event: events.SessionEvent, now: float) -> None:
        match event:
            case events.SpeechStarted(item_id, audio_start_ms):
                responses.speech_started(now)
                self._caller_interrupted(now)
                self.transcript.speech_started(
                    item_id, self.replay_buffer.position(audio_start_ms), now
                )
            case events.SpeechStopped(audio_end_ms):
                responses.turn_ended(now)
                self.caller_active_at = self.turn_ended_at = now
                self.replay_buffer.examined_to(self.replay_buffer.position(audio_end_ms))
            case events.SpeechCommitted(item_id):
                responses.turn_ended(now)
                if self.transcript.speech_committed(item_id, now):
                    self.tools.caller_spoke()
            case events.TranscriptionFailed(item_id, code):
                self.transcript.transcription_failed(item_id, code, now)
            case events.SpeechTranscribed(item_id, text):
                self.transcript.speech_transcribed(item_id, text, now)
