"""One call, from its webhook to its end: what the caller hears when a leg fails."""

from collections.abc import Sequence
from enum import Enum, auto
from random import Random

from bridge.call import caller_leg, events, model_leg
from bridge.call.caller_leg import CallerLeg
from bridge.call.commands import Command, Finish
from bridge.call.dialogue import Dialogue, Ending
from bridge.call.health import Health
from bridge.call.hold import Hold
from bridge.call.ledger import Ledger
from bridge.call.model_leg import ModelLeg
from bridge.call.pauses import Pauses
from bridge.call.playback import Clip, Playback
from bridge.call.profile import Identity, Profile, Prompts
from bridge.call.records import Activity, Leg, Outcome, Result

# A first session takes a second or two even on a good day, and callers expect a short wait.
FIRST_HOLD_AFTER_SECONDS = 3.0
_BILLED = (events.ResponseDone, events.SummaryDone, events.SpeechTranscribed)


class State(Enum):
    SERVING = auto()
    LEAVING = auto()  # the last resort is playing
    ENDED = auto()


class Call:
    """Each `on_…` method returns the commands to carry out, in order. After any of them,
    `deadline` is when `on_timer` is next needed."""

    def __init__(
        self,
        identity: Identity,
        profile: Profile,
        prompts: Prompts,
        providers: Sequence[Health],
        node_id: str,
        random: Random,
    ) -> None:
        self.state = State.SERVING
        self.deadline: float | None = None
        self._profile = profile
        self._prompts = prompts
        self._out: list[Command] = []
        self._ledger = Ledger(self._out, identity, profile, node_id, random)
        self._caller = CallerLeg(identity.started_at)
        self._model = ModelLeg(self._out, profile, providers, random)
        self._playback = Playback(self._out)
        self._hold = Hold(self._playback, prompts.hold)
        self._dialogue = Dialogue(
            self._out, identity.sid, profile, self._playback, self._hold, self._ledger
        )
        self._pauses = Pauses(profile, prompts.filler, self._dialogue, self._playback, self._hold)
        self._prompt = Clip()  # the latest apology or last resort
        self._intended: tuple[Outcome, str] | None = None  # the ending that we chose, and why

    def on_audio(self, audio: bytes, now: float) -> int | None:
        """The short path for the caller's frames. Returns the session to pass this one to."""
        self._caller.last_sign_at = now
        return self._dialogue.hear(audio)

    def on_timer(self, now: float) -> list[Command]:
        return self._settle(now)

    def on_session(self, session: int, event: events.SessionEvent, now: float) -> list[Command]:
        if self._model.receive(session, event, now):
            self._dialogue.receive(event, now)
            if isinstance(event, _BILLED) and event.usage:
                self._ledger.spent(event.usage, now)
        return self._settle(now)

    def on_event(self, event: events.CallEvent, now: float) -> list[Command]:
        if self.state is State.ENDED:
            return []
        match event:
            case events.MarkReturned(name):
                self._playback.mark_returned(name, now)
            case events.StreamStarted():
                self._stream_started(now)
            case events.StreamClosed():
                self._stream_closed(now)
            case events.StreamFailed():
                self._caller.failed = True
            case events.HungUp():
                self._end(now)
            case events.Dismissed(cause):
                self._leave(cause, now)
            case events.KeyPressed(key):
                self._dialogue.key_pressed(key, now)
            case events.ToolFinished():
                self._dialogue.tools.finish(event, now)
        return self._settle(now)

    def abort(self, now: float) -> list[Command]:
        """Ends a call whose state can no longer be trusted, touching as little of it as it can."""
        self.state, self.deadline = State.ENDED, None
        self._ledger.end(Outcome.LOST, "internal_error", now, now)
        return [*self._out, Finish(self._profile.transfer_number, caller_told=False)]

    def _settle(self, now: float) -> list[Command]:
        """Lets every part act on the time and on the others' state."""
        if self.deadline is not None and now > self.deadline:
            self._model.liveness.excuse(now - self.deadline)
        if self._caller.deadline is not None and now >= self._caller.deadline:
            self._caller.failed = True
            self._end(now)
        self._playback.advance(now)
        if self.state is State.SERVING:
            self._serve(now)
        if self.state is State.LEAVING and not self._prompt_playing():
            self._end(now)

        self.deadline = None
        if self.state is not State.ENDED:
            self._ledger.show(self._activity(), now)
            parts = (self._caller, self._playback, self._hold, self._pauses)
            times = [
                *self._model.deadlines,
                *self._dialogue.deadlines,
                *(p.deadline for p in parts),
            ]
            self.deadline = min((at for at in times if at is not None and at > now), default=None)
        commands = self._out.copy()
        self._out.clear()
        return commands

    def _serve(self, now: float) -> None:
        model, dialogue = self._model, self._dialogue
        self._take_notices(now)
        if no_reply := dialogue.advance(now):
            model.lose(no_reply.failure, no_reply.since, now)
            self._take_notices(now)
        model.advance(now, dialogue.between_turns)
        self._take_notices(now)
        if not self._prompt_playing():
            dialogue.open(now)
        if dialogue.ending and dialogue.at_rest and self._caller.state is caller_leg.State.UP:
            self._end_on_purpose(dialogue.ending, now)
        elif model.state is model_leg.State.STALLED:
            self._hold.start_at(now + self._profile.hold_after_seconds)
        else:
            self._pauses.advance(now)
        self._hold.advance(now)

    def _take_notices(self, now: float) -> None:
        dialogue = self._dialogue
        while self._model.notices:
            match self._model.notices.popleft():
                case model_leg.Lost() if dialogue.ending and dialogue.tools.running_since is None:
                    # The call is all but over, so there is nothing to recover.
                    self._model.stop()
                    self._model.notices.clear()
                    dialogue.detach()
                    self._hold.end(now)
                case model_leg.Lost(failure, since):
                    self._ledger.open_outage(Leg.MODEL, failure, since, now)
                    dialogue.ending = None  # the next session has a result to pass on first
                    dialogue.detach()
                    self._hold.start_at(now + self._profile.hold_after_seconds)
                case model_leg.Switched(session, planned):
                    if planned:
                        self._ledger.reset(None, now)
                    self._restore(session, now)
                case model_leg.ResetBegan():
                    dialogue.summarise(now)
                case model_leg.ResetFailed(failure):
                    self._ledger.reset(failure, now)
                case model_leg.GaveUp(failure):
                    self._leave(failure.cause, now)

    def _restore(self, session: int, now: float) -> None:
        self._dialogue.detach()
        # An apology that is still playing covers this outage too.
        apologised = self._prompt_playing()
        leg = self._ledger.outage_leg
        noticed = self._hold.stop() or self._dialogue.answer_was_cut or leg is Leg.CALLER
        if noticed and not apologised:
            self._dialogue.silence(now)
            if leg is not None:
                self._play_prompt(self._prompts.apology, now)
                apologised = True
        self._dialogue.attach(session, apologised)
        self._ledger.close_outage(Result.RECOVERED, now)

    def _stream_started(self, now: float) -> None:
        caller = self._caller
        first = caller.state is caller_leg.State.AWAITED
        if first:
            self._ledger.claim(now)
        else:
            self._stream_closed(now)
        if self.state is State.SERVING:
            if not first:
                self._open_caller_outage()
            caller.started(now)
            self._model.start(now)
            seconds = FIRST_HOLD_AFTER_SECONDS if first else self._profile.hold_after_seconds
            self._hold.start_at(now + seconds)

    def _stream_closed(self, now: float) -> None:
        if self._caller.state is not caller_leg.State.UP:
            return
        self._caller.closed(now)
        if self.state is State.LEAVING:
            self._end(now)
            return
        # An open session costs money, and there is usually nobody left to use it.
        self._stop_model(now)
        self._dialogue.stream_lost(now)
        self._prompt = Clip()

    def _leave(self, cause: str, now: float) -> None:
        """The last resort: the caller is told, then transferred or let go."""
        if self.state is not State.SERVING:
            return
        self.state, self._intended = State.LEAVING, (Outcome.LOST, cause)
        self._stop_model(now)
        self._ledger.close_outage(Result.FAILED, now)
        self._dialogue.detach()
        self._dialogue.silence(now)
        self._prompt = Clip()
        if self._caller.state is caller_leg.State.UP:
            prompts = self._prompts
            message = prompts.transfer if self._profile.transfer_number else prompts.goodbye
            self._play_prompt(message, now)

    def _end_on_purpose(self, ending: Ending, now: float) -> None:
        outcome = Outcome.TRANSFERRED if ending is Ending.TRANSFER else Outcome.COMPLETED
        self._intended = outcome, ending.value
        self._end(now)

    def _end(self, now: float) -> None:
        if self.state is State.ENDED:
            return
        self._stop_model(now)
        caller = self._caller
        if caller.state is caller_leg.State.CLOSED and caller.failed:
            self._open_caller_outage()
        outcome, cause = self._outcome()
        self._dialogue.detach()
        self._dialogue.conversation.call_ended(self._playback.abandon(now), now)
        self._dialogue.tools.call_ended(now)
        self._hold.stop()
        ended_at = caller.closed_at if caller.state is caller_leg.State.CLOSED else now
        self._ledger.end(outcome, cause, ended_at, now)
        if outcome in (Outcome.LOST, Outcome.CALLER_GONE):
            told = self.state is State.LEAVING and self._prompt.played_bytes > 0
            self._out.append(Finish(self._profile.transfer_number, caller_told=told))
        else:
            transferred = outcome is Outcome.TRANSFERRED
            self._out.append(Finish(self._profile.transfer_number if transferred else ""))
        self.state = State.ENDED

    def _outcome(self) -> tuple[Outcome, str]:
        if self._intended is not None:
            return self._intended
        if self._ledger.outage_leg is Leg.MODEL:
            return Outcome.ABANDONED, ""
        if self._ledger.outage_leg is Leg.CALLER:
            return Outcome.CALLER_GONE, ""
        if self._caller.failed and self._caller.state is caller_leg.State.AWAITED:
            return Outcome.LOST, "no_stream"
        return Outcome.COMPLETED, ""

    def _open_caller_outage(self) -> None:
        """Most closes are hang-ups, so one is an outage only once something else says so."""
        caller, failure = self._caller, events.Failure("stream_closed")
        self._ledger.open_outage(Leg.CALLER, failure, caller.last_sign_at, caller.closed_at)

    def _stop_model(self, now: float) -> None:
        """A wait that might still have come to nothing counts as an outage if it is cut short."""
        model = self._model
        model.confirm_stall(now)
        if model.state is model_leg.State.OPENING and self._hold.playing and not model.notices:
            self._ledger.open_outage(Leg.MODEL, model.last_failure, model.started_at, now)
        model.stop()
        self._take_notices(now)

    def _play_prompt(self, audio: bytes, now: float) -> None:
        self._prompt = Clip()
        self._playback.play(self._prompt, audio, now)

    def _prompt_playing(self) -> bool:
        return self._prompt.played_bytes < self._prompt.sent_bytes

    def _activity(self) -> Activity:
        if self.state is State.LEAVING:
            return Activity.ENDING
        if self._hold.playing:
            return Activity.ON_HOLD
        if self._model.state is model_leg.State.RESETTING:
            return Activity.RESETTING
        if self._model.state is model_leg.State.UP:
            return Activity.TALKING
        troubled = (
            self._ledger.outage_leg is not None
            or self._caller.state is caller_leg.State.CLOSED
            or self._model.state is model_leg.State.STALLED
        )
        return Activity.RECOVERING if troubled else Activity.CONNECTING
