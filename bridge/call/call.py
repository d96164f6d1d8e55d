"""One call, from its webhook to its end: what the caller hears when a leg fails."""

from enum import Enum, auto
from random import Random

from bridge.call import caller_leg, events, model_leg
from bridge.call.caller_leg import CallerLeg
from bridge.call.commands import Command, Finish
from bridge.call.dialogue import Dialogue
from bridge.call.hold import Hold
from bridge.call.ledger import Ledger
from bridge.call.model_leg import ModelLeg
from bridge.call.playback import Clip, Playback
from bridge.call.profile import Identity, Profile, Prompts
from bridge.call.records import Activity, Outcome, Result

HOLD_AFTER_SECONDS = 0.7
# A first session takes a second or two even on a good day, and callers expect a short wait.
FIRST_HOLD_AFTER_SECONDS = 3.0


class State(Enum):
    SERVING = auto()
    LEAVING = auto()  # the last resort is playing
    ENDED = auto()


class Call:
    """Each `on_…` method returns the commands to carry out, in order. After any of them,
    `deadline` is when `on_timer` is next needed."""

    def __init__(
        self, identity: Identity, profile: Profile, prompts: Prompts, node_id: str, random: Random
    ) -> None:
        self.state = State.SERVING
        self.deadline: float | None = None
        self._profile = profile
        self._prompts = prompts
        self._out: list[Command] = []
        self._ledger = Ledger(self._out, identity, profile.name, node_id, random)
        self._caller = CallerLeg(identity.started_at)
        self._model = ModelLeg(self._out, profile.reset_after_seconds, random)
        self._playback = Playback(self._out)
        self._hold = Hold(self._playback, prompts.hold)
        self._dialogue = Dialogue(self._out, profile, self._playback, self._ledger)
        self._prompt = Clip()  # the latest apology or last resort
        self._stream_replaced = False
        self._lost_to = ""

    def on_audio(self, audio: bytes, now: float) -> int | None:
        """The short path for the caller's frames. Returns the session to pass this one to."""
        self._caller.last_sign_at = now
        return self._dialogue.hear(audio)

    def on_timer(self, now: float) -> list[Command]:
        return self._settle(now)

    def on_session(self, session: int, event: events.SessionEvent, now: float) -> list[Command]:
        if self._model.receive(session, event, now):
            if self._model.state is model_leg.State.STALLED and self._hold.stop():
                self._playback.interrupt(now)
            self._dialogue.receive(event, now)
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
        return self._settle(now)

    def abort(self, now: float) -> list[Command]:
        """Ends a call whose state can no longer be trusted, touching as little of it as it can."""
        self.state, self.deadline = State.ENDED, None
        self._ledger.close_outage(Result.FAILED, now)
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
            parts = (self._caller, self._playback, self._hold, self._dialogue)
            times = [*self._model.deadlines, *(part.deadline for part in parts)]
            self.deadline = min((at for at in times if at is not None and at > now), default=None)
        commands = self._out.copy()
        self._out.clear()
        return commands

    def _serve(self, now: float) -> None:
        self._take_notices(now)
        if no_reply := self._dialogue.advance(now):
            self._model.lose(no_reply.failure, no_reply.since, now)
        self._model.advance(now, self._dialogue.between_turns)
        self._take_notices(now)
        if self._model.state is model_leg.State.STALLED:
            self._hold.start_at(now + HOLD_AFTER_SECONDS)
        self._hold.advance(now)
        if not self._prompt_playing():
            self._dialogue.open(now)

    def _take_notices(self, now: float) -> None:
        while self._model.notices:
            match self._model.notices.popleft():
                case model_leg.Lost(failure, since):
                    self._ledger.open_outage(failure, since, now)
                    self._dialogue.detach()
                    self._hold.start_at(now + HOLD_AFTER_SECONDS)
                case model_leg.Switched(session, planned):
                    if planned:
                        self._ledger.reset(None, now)
                    self._restore(session, now)
                case model_leg.ResetFailed(failure):
                    self._ledger.reset(failure, now)
                case model_leg.GaveUp(failure):
                    self._leave(failure.cause, now)

    def _restore(self, session: int, now: float) -> None:
        self._dialogue.detach()
        # An apology that is still playing covers this outage too.
        apologised = self._prompt_playing()
        noticed = self._hold.stop() or self._dialogue.answer_was_cut or self._stream_replaced
        if noticed and not apologised:
            self._dialogue.silence(now)
            if self._ledger.in_outage or self._stream_replaced:
                self._play_prompt(self._prompts.apology, now)
                apologised = True
        self._stream_replaced = False
        self._dialogue.attach(session, apologised)
        self._ledger.close_outage(Result.RECOVERED, now)

    def _stream_started(self, now: float) -> None:
        caller = self._caller
        first = caller.state is caller_leg.State.AWAITED
        if first:
            self._ledger.claim(now)
        else:
            self._stream_closed(now)
            self._ledger.caller_outage(caller.last_sign_at, caller.closed_at, Result.RECOVERED, now)
        caller.started(now)
        if self.state is State.SERVING:
            self._stream_replaced = not first
            self._model.start()
            self._hold.start_at(now + (FIRST_HOLD_AFTER_SECONDS if first else HOLD_AFTER_SECONDS))

    def _stream_closed(self, now: float) -> None:
        if self._caller.state is not caller_leg.State.UP:
            return
        self._caller.closed(now)
        if self.state is State.LEAVING:
            self._end(now)
            return
        # Most closes are hang-ups, and an open session costs money, so it is not kept waiting.
        self._stop_model(now)
        self._hold.stop()
        self._dialogue.stream_lost(now)
        self._prompt = Clip()

    def _leave(self, cause: str, now: float) -> None:
        """The last resort: the caller is told, then transferred or let go."""
        if self.state is not State.SERVING:
            return
        self.state, self._lost_to = State.LEAVING, cause
        self._stop_model(now)
        self._ledger.close_outage(Result.FAILED, now)
        self._hold.stop()
        self._dialogue.detach()
        self._dialogue.silence(now)
        self._prompt = Clip()
        if self._caller.state is caller_leg.State.UP:
            prompts = self._prompts
            message = prompts.transfer if self._profile.transfer_number else prompts.goodbye
            self._play_prompt(message, now)

    def _end(self, now: float) -> None:
        if self.state is State.ENDED:
            return
        self._stop_model(now)
        outcome, cause = self._outcome()
        self._ledger.close_outage(Result.ABANDONED, now)
        caller = self._caller
        if caller.state is caller_leg.State.CLOSED and caller.failed:
            result = Result.FAILED if outcome is Outcome.LOST else Result.CALLER_GONE
            self._ledger.caller_outage(caller.last_sign_at, caller.closed_at, result, now)
        self._dialogue.conversation.call_ended(self._playback.abandon(now), now)
        ended_at = caller.closed_at if caller.state is caller_leg.State.CLOSED else now
        self._ledger.end(outcome, cause, ended_at, now)
        if outcome in (Outcome.LOST, Outcome.CALLER_GONE):
            told = self.state is State.LEAVING and self._prompt.played_bytes > 0
            self._out.append(Finish(self._profile.transfer_number, caller_told=told))
        else:
            self._out.append(Finish())
        self.state = State.ENDED

    def _outcome(self) -> tuple[Outcome, str]:
        if self.state is State.LEAVING:
            return Outcome.LOST, self._lost_to
        if self._ledger.in_outage:
            return Outcome.ABANDONED, ""
        if self._caller.failed and self._caller.state is caller_leg.State.AWAITED:
            return Outcome.LOST, "no_stream"
        if self._caller.failed and self._caller.state is caller_leg.State.CLOSED:
            return Outcome.CALLER_GONE, "stream_closed"
        return Outcome.COMPLETED, ""

    def _stop_model(self, now: float) -> None:
        self._model.confirm_stall(now)
        self._model.stop()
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
            self._ledger.in_outage
            or self._stream_replaced
            or self._caller.state is caller_leg.State.CLOSED
            or self._model.state is model_leg.State.STALLED
        )
        return Activity.RECOVERING if troubled else Activity.CONNECTING
