"""Acts on what the model says: plays its audio, runs its tools, and follows each verdict up."""

import json

from bridge.call import events
from bridge.call.audio.hold_music import HoldMusic
from bridge.call.audio.playback import Playback
from bridge.call.commands import AddMessage, Command, ToolOutput
from bridge.call.dialogue import model_messages
from bridge.call.dialogue.dialogue import Dialogue, EndReason
from bridge.call.dialogue.responses import Responses, Verdict
from bridge.call.events import Failure, Remedy
from bridge.call.model.chosen_silence import ChosenSilence
from bridge.call.profile import BYTES_PER_SECOND, END_CALL, WAIT_FOR_USER, Profile
from bridge.call.recorder import Recorder
from bridge.records import MomentKind

UNPLAYED_LIMIT_BYTES = 5 * 60 * BYTES_PER_SECOND  # half of what Twilio can queue


class Answers:
    def __init__(
        self,
        out: list[Command],
        profile: Profile,
        dialogue: Dialogue,
        playback: Playback,
        hold_music: HoldMusic,
        recorder: Recorder,
    ) -> None:
        self._out = out
        self._profile = profile
        self._dialogue = dialogue
        self._transcript = dialogue.transcript
        self._tools = dialogue.tools
        self._playback = playback
        self._hold_music = hold_music
        self._recorder = recorder
        self._silence = ChosenSilence()

    def receive(self, event: events.SessionEvent, now: float) -> None:
        if (responses := self._dialogue.responses) is None:
            return
        match event:
            case events.AnswerAudio(response_id, item_id, audio):
                if responses.accept(response_id, now) and audio:
                    self._play(responses, item_id, audio, now)
            case events.AnswerText(response_id, item_id, text, whole):
                if responses.accept(response_id, now):
                    self._transcript.answer_text(item_id, text, whole, now)
            case events.ToolCalled() if self._tools.is_new(event):
                self._tool_called(responses, event, now)
            case events.ResponseStarted(response_id, requested):
                responses.started(response_id, requested, now)
            case events.Preamble(response_id, item_id) if responses.accept(response_id, now):
                responses.current.preambles.add(item_id)
            case events.ResponseDone():
                self._response_done(responses, event, now)
            case events.SummaryStarted(response_id):
                responses.ignore(response_id)
            case events.SummaryDone(request, text):
                self._dialogue.summariser.arrived(request, text)
            case events.SessionError(Failure(remedy=Remedy.ASK_AGAIN)):
                responses.request_dropped(now)
            case events.SessionError(Failure(remedy=Remedy.WAIT) as failure):
                responses.request_limited(failure, now)

    def _response_done(self, responses: Responses, done: events.ResponseDone, now: float) -> None:
        verdict = responses.done(done, self._tools.running_since is not None, now)
        if verdict in (Verdict.WAITED, Verdict.EMPTY, Verdict.DISOBEYED):
            self._fell_silent(responses, verdict, now)
        elif verdict is Verdict.ANSWERED:
            self._silence.note_answer()
        elif verdict is Verdict.FILTERED:
            self._recorder.moment(MomentKind.FILTERED, now)
            self._out.append(AddMessage(self._dialogue.session, "system", model_messages.FILTERED))
        if verdict is not None:
            self._transcript.answer_finished(now)

    def _fell_silent(self, responses: Responses, verdict: Verdict, now: float) -> None:
        dialogue, waited = self._dialogue, verdict is Verdict.WAITED
        self._transcript.acted(now)
        dialogue.turn_ended_at = None
        self._recorder.moment(MomentKind.SILENCE, now)
        if dialogue.ending is not None:
            return
        if verdict is Verdict.DISOBEYED:
            responses.fail(self._silence.note_refusal_to_speak(), now)
        elif waited and (dialogue.greeting_owed or dialogue.result_unspoken):
            dialogue.instruct(model_messages.STILL_OWED, now)  # a cough has come in its way
        elif self._silence.note_silence(waited):
            dialogue.instruct(model_messages.SPEAK_UP, now)

    def _play(self, responses: Responses, item_id: str, audio: bytes, now: float) -> None:
        self._hold_music.end(now)
        if self._dialogue.turn_ended_at is not None:
            self._recorder.moment(MomentKind.REPLY, now, seconds=now - self._dialogue.turn_ended_at)
            self._dialogue.turn_ended_at = None
        room_bytes = max(UNPLAYED_LIMIT_BYTES - self._playback.unplayed_bytes, 0)
        responses.audio_arrived(item_id, now)
        if responses.current.answered:
            self._dialogue.result_unspoken = False
            self._silence.note_answer()
            self._tools.agent_answered()
        self._playback.play(self._transcript.answer_audio(item_id, now), audio[:room_bytes], now)
        if len(audio) > room_bytes:
            responses.interrupt(now, cancel=True)
            self._transcript.answer_finished(now)

    def _tool_called(self, responses: Responses, call: events.ToolCalled, now: float) -> None:
        output: str | None = model_messages.INTERRUPTED
        if responses.accept(call.response_id, now):
            self._transcript.acted(now)
            output = self._run_tool(responses, call, now)
        if output is not None:
            self._out.append(ToolOutput(self._dialogue.session, call.call_id, output))

    def _run_tool(self, responses: Responses, call: events.ToolCalled, now: float) -> str | None:
        """Returns the output, if it is known at once."""
        response, built_in = responses.current, call.name in self._profile.built_in_tools
        if call.name == WAIT_FOR_USER and (built_in or self._profile.has_own_wait):
            response.waits = True
            return model_messages.WAITING if built_in else self._tools.start(call, now)
        if not built_in:
            response.called_tool = True
            if (output := self._tools.start(call, now)) is not None:
                responses.follow_up(now)
            response.sent_request |= self._tools.running_since is not None
            return output
        if call.name == END_CALL and (response.sent_request or self._tools.running_since):
            return json.dumps({"error": model_messages.NOT_ENDED_YET})
        response.ends_call, self._dialogue.ending = True, EndReason(call.name)
        return model_messages.ENDING
