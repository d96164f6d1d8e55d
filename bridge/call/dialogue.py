"""Carries the conversation between the caller and whichever session is in use."""

from bridge.call import context, events
from bridge.call.commands import AppendAudio, Command, DeleteItem, TruncateItem
from bridge.call.conversation import Conversation
from bridge.call.events import Failure, Remedy
from bridge.call.ledger import Ledger
from bridge.call.playback import Playback, State
from bridge.call.profile import BYTES_PER_MS, BYTES_PER_SECOND, Profile
from bridge.call.responses import NUDGE_SECONDS, NoReply, Responses
from bridge.call.tape import Tape, has_sound


class Dialogue:
    """A session is attached, then opened to the caller, and at last detached."""

    def __init__(
        self, out: list[Command], profile: Profile, playback: Playback, ledger: Ledger
    ) -> None:
        self.tape = Tape()
        self.conversation = Conversation(ledger)
        self.answer_was_cut = False
        self._out = out
        self._profile = profile
        self._playback = playback
        self._session = 0
        self._responses: Responses | None = None
        self._answer_owed = False
        self._greeting_owed = False

    @property
    def deadline(self) -> float | None:
        return self._responses.deadline if self._responses else None

    @property
    def between_turns(self) -> bool:
        responses = self._responses
        busy = responses is not None and (responses.owed or responses.caller_speaking)
        return self.tape.live and not busy and self._playback.state is State.IDLE

    def attach(self, session: int, apologised: bool) -> None:
        # A replacement session that speaks unasked is most likely saying hello again.
        self._responses = Responses(self._out, session, may_volunteer=not self._session)
        self._session = session
        begun = self.conversation.agent_was_heard or self._agent_is_speaking()
        self._greeting_owed = self._profile.speaks_first and not begun
        if self._greeting_owed:
            self._out.append(context.opening(session, self._profile))
        elif self.conversation.turns:
            self._out.append(
                context.restoration(session, self.conversation, apologised, self.answer_was_cut)
            )

    def open(self, now: float) -> None:
        """Lets the attached session hear the caller, starting with what went unanswered."""
        if self._responses is None or self.tape.live:
            return
        replay = self.tape.resume(now)
        if self._greeting_owed or self._answer_owed:
            # Replayed speech draws a response by itself, and asking as well would draw two.
            spoke = has_sound(replay) and not self._greeting_owed
            self._responses.want(now, NUDGE_SECONDS if spoke else 0.0)
            self._responses.advance(now)
        self._answer_owed = self.answer_was_cut = False
        for start in range(0, len(replay), BYTES_PER_SECOND):
            self._out.append(AppendAudio(self._session, replay[start : start + BYTES_PER_SECOND]))

    def detach(self) -> None:
        if self._responses is None:
            return
        self.answer_was_cut |= self.conversation.mid_answer
        self.tape.pause()
        waiting = self.conversation.session_ended(self.tape.start)
        self._answer_owed |= waiting or self._responses.owed
        self.tape.unanswered_from = self._responses = None

    def stream_lost(self, now: float) -> None:
        self.detach()
        if self.conversation.cut(self._playback.abandon(now), now):
            self.answer_was_cut = self._answer_owed = True

    def silence(self, now: float) -> None:
        """Stops whatever is playing, and tells the session how much of its answers was heard."""
        for turn in self.conversation.cut(self._playback.interrupt(now), now):
            if turn.item_id is None:
                continue
            if turn.clip.played_bytes:
                played_ms = turn.clip.played_bytes // BYTES_PER_MS
                self._out.append(TruncateItem(self._session, turn.item_id, played_ms))
            else:
                self._out.append(DeleteItem(self._session, turn.item_id))

    def hear(self, audio: bytes) -> int | None:
        self.tape.record(audio)
        return self._session if self.tape.live else None

    def receive(self, event: events.SessionEvent, now: float) -> None:
        responses = self._responses
        if responses is None:
            return
        self.tape.session_is_alive(now)
        self._receive_answer(responses, event, now)
        # Until the session is open to the caller it has heard nobody, whatever it says.
        if self.tape.live:
            self._receive_speech(responses, event, now)
        self.tape.unanswered_from = self.conversation.unanswered_from

    def advance(self, now: float) -> NoReply | None:
        return self._responses.advance(now) if self._responses else None

    def _receive_speech(self, responses: Responses, event: events.SessionEvent, now: float) -> None:
        match event:
            case events.SpeechStarted(item_id, audio_start_ms):
                responses.speech_started()
                self.silence(now)
                self.conversation.speech_started(item_id, self.tape.position(audio_start_ms), now)
            case events.SpeechStopped(audio_end_ms):
                responses.speech_stopped(now)
                self.tape.examined_to(self.tape.position(audio_end_ms))
            case events.SpeechCommitted(item_id):
                responses.speech_stopped(now)
                self.conversation.speech_committed(item_id, now)
            case events.SpeechTranscribed(item_id, text):
                self.conversation.speech_transcribed(item_id, text, now)

    def _receive_answer(self, responses: Responses, event: events.SessionEvent, now: float) -> None:
        match event:
            case events.AnswerAudio(response_id, item_id, audio):
                if responses.accept(response_id, now) and audio:
                    responses.audio_arrived(now)
                    self._playback.play(self.conversation.answer_audio(item_id, now), audio, now)
            case events.AnswerText(response_id, item_id, text, whole):
                if responses.accept(response_id, now):
                    self.conversation.answer_text(item_id, text, whole, now)
            case events.ResponseStarted(response_id):
                responses.accept(response_id, now)
            case events.ResponseDone(response_id, failure):
                if responses.done(response_id, failure, now):
                    self.conversation.answer_finished()
            case events.SessionError(Failure(remedy=Remedy.ASK_AGAIN)):
                responses.request_dropped(now)

    def _agent_is_speaking(self) -> bool:
        return any(turn.clip.sent_bytes and not turn.cut for turn in self.conversation.turns)
