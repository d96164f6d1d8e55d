"""One call on one node: its streams, its checkpoints, and how it ends or moves on."""

from collections.abc import Sequence
from enum import Enum, auto
from random import Random

from bridge import causes
from bridge.call import events
from bridge.call.caller_leg import CallerLeg, StreamState
from bridge.call.checkpoint import Checkpoint
from bridge.call.commands import Command, Finish, Release, Save
from bridge.call.dialogue.dialogue import EndReason
from bridge.call.model.provider_health import ProviderHealth
from bridge.call.profile import Identity, Profile, Prompts
from bridge.call.recorder import NUMBERS_PER_STREAM, Recorder
from bridge.call.recovery import Recovery
from bridge.records import Activity, Leg, MomentKind, Outcome, Record

LONGEST_CALL_SECONDS = 2 * 60 * 60
LAST_GOODBYE_SECONDS = 60.0
HANDOVER_WAIT_SECONDS = 10.0
# The next node could only tell the model that a write in flight has an unknown result.
WRITE_WAIT_SECONDS = 10.0
OWN_STALL_SECONDS = 1.0


class CallPhase(Enum):
    SERVING = auto()
    LEAVING = auto()  # the last resort is playing
    ENDED = auto()  # here, at least: it may go on at another node


class Call:
    """Each `on_…` method returns the commands to carry out, in order. After any of them,
    `deadline` is when `on_timer` is next needed."""

    def __init__(
        self,
        identity: Identity,
        profile: Profile,
        prompts: Prompts,
        providers: Sequence[ProviderHealth],
        node_id: str,
        random: Random,
        secret: bytes,
        now: float,
    ) -> None:
        """`secret` is the same on every node, and is stored nowhere. See `Keypad`."""
        self.phase = CallPhase.SERVING
        self.deadline: float | None = None
        self._profile = profile
        self._out: list[Command] = []
        self._recorder = Recorder(self._out, identity, profile, node_id, random)
        self._caller = CallerLeg(self._out, now)
        self._recovery = Recovery(
            self._out, profile, prompts, providers, self._recorder, random, secret
        )
        self._dialogue = self._recovery.dialogue
        self._too_long_at = identity.started_at + LONGEST_CALL_SECONDS
        self._leaving_as = Outcome.LOST, ""
        self._hand_over_by: float | None = None
        self._saved: object = None

    @property
    def in_progress(self) -> bool:
        """False once it has been recorded as ended, though late evidence is still awaited."""
        return self.phase is not CallPhase.ENDED and self._recorder.call.ended_at is None

    @property
    def hung_up(self) -> bool:
        return self._caller.hung_up

    @property
    def reset_due_at(self) -> float | None:
        return self._recovery.model.reset_due_at

    @property
    def _hand_over_at(self) -> float | None:
        """When the call is handed over, even if nobody pauses."""
        wait_seconds = WRITE_WAIT_SECONDS if self._dialogue.tools.is_writing else 0.0
        return self._hand_over_by and self._hand_over_by + wait_seconds

    def restore(self, checkpoint: Checkpoint, stream: int, seen_at: float, now: float) -> None:
        """Before anything else, for a call whose stream `stream` was on another node."""
        self._recorder.restore(checkpoint, stream)
        first_number = (stream + 1) * NUMBERS_PER_STREAM
        self._dialogue.restore(checkpoint.dialogue, checkpoint.additions, first_number, now)
        self._caller.handed_over = checkpoint.handed_over
        cause = checkpoint.stream_cause or (
            causes.NODE_LOST if checkpoint.call else causes.STREAM_CLOSED
        )
        self._caller.lost_elsewhere(stream, cause, checkpoint.stream_last_sign_at or seen_at, now)

    def on_audio(self, audio: bytes, now: float) -> int | None:
        """The short path for the caller's frames. Returns the session to pass this one to."""
        self._caller.last_frame_at = now
        return self._dialogue.on_audio(audio)

    def takes_in_passing(self, session: int, event: events.SessionEvent, now: float) -> bool:
        """The short path for the provider's chatter. True if the event has been dealt with: it
        calls for no command, and brings no deadline forward."""
        on_time = self.deadline is not None and now < self.deadline
        return on_time and self._recovery.takes_in_passing(session, event, now)

    def on_timer(self, now: float) -> list[Command]:
        return self._settle(now)

    def on_session(self, session: int, event: events.SessionEvent, now: float) -> list[Command]:
        self._recovery.receive(session, event, now)
        return self._settle(now)

    def on_event(self, event: events.CallEvent, now: float) -> list[Command]:
        if self.phase is CallPhase.ENDED and not isinstance(event, events.ToolFinished):
            return []
        self._from_twilio(event, now)
        match event:
            case events.ToolFinished():
                self._dialogue.tools.finish(event, now)
            case events.Dismissed(cause, stream):
                self._dismiss(cause, stream, now)
            case events.Order() if self.in_progress:
                self._carry_out_order(event, now)
            case events.NodeStopping() if not self.in_progress:
                self._stop_waiting(now)
            case events.HandOver() if self._caller.state is StreamState.UP:
                self._hand_over_by = self._hand_over_by or now + HANDOVER_WAIT_SECONDS
            case events.Superseded():
                self._stream_closed(now)
                self._dialogue.tools.drop_queue(now)
                self._depart(Release())
        return self._settle(now)

    def abort(self, now: float) -> list[Command]:
        """Ends a call whose state can no longer be trusted, touching as little of it as it can."""
        self.phase, self.deadline = CallPhase.ENDED, None
        self._out[:] = [command for command in self._out if isinstance(command, Record)]
        self._recorder.end(Outcome.LOST, causes.INTERNAL_ERROR, now, now)
        return [*self._out, Finish(self._profile.transfer_number, caller_told=False)]

    def _from_twilio(self, event: events.CallEvent, now: float) -> None:
        caller = self._caller
        match event:
            case events.MarkReturned(name):
                caller.note_sign_of_life(now)
                self._recovery.playback.mark_returned(name, now)
            case events.KeyPressed(key):
                caller.note_sign_of_life(now)
                self._dialogue.key_pressed(key, now)
            case events.BadMessage():
                self._recorder.bad_message()
            case events.StreamStarted(number):
                self._stream_started(number, now)
            case events.StreamClosed():
                self._stream_closed(now)
            case events.StreamStopped():
                self._stream_closed(now)
                caller.stopped = True
            case events.StreamFailed(number) if number >= caller.number:
                self._stream_closed(now)
                caller.failed()
            case events.ResumeAsked():
                caller.resume_asked(now)
            case events.StillThere():
                caller.still_there(now)
            case events.HungUp():
                self._stream_closed(now)
                caller.hung_up = True

    def _settle(self, now: float) -> list[Command]:
        """Lets every part act on the time and on the others' state."""
        recovery, caller = self._recovery, self._caller
        if self.deadline is not None and now > self.deadline:
            recovery.model.liveness.exclude(now - self.deadline)
            if now > self.deadline + OWN_STALL_SECONDS:
                caller.note_own_stall(now)
        recovery.playback.advance(now)
        if self.phase is CallPhase.SERVING and caller.has_gone_silent(now):
            self._stream_closed(now, silent=True)
        if self.phase is CallPhase.SERVING:
            caller.advance(now)
            if caller.state is StreamState.UP:
                self._serve(now)
            else:
                self._await_stream(now)
        if self.phase is CallPhase.LEAVING and not recovery.prompt_playing:
            self._end(*self._leaving_as, now)

        if self.phase is CallPhase.ENDED or caller.hung_up:
            self._dialogue.tools.advance(now)  # what the caller has asked for is still done

        recovery.record_hold(now)
        self.deadline = None
        if self.phase is not CallPhase.ENDED:
            self._report(now)
            limits = [self._too_long_at, self._too_long_at + LAST_GOODBYE_SECONDS]
            times = [*caller.deadlines, *recovery.deadlines, *limits, self._hand_over_at]
            self.deadline = min((at for at in times if at is not None and at > now), default=None)
        commands = self._out.copy()
        self._out.clear()
        return commands

    def _serve(self, now: float) -> None:
        recovery, dialogue = self._recovery, self._dialogue
        if now >= self._too_long_at and dialogue.replay_buffer.live and dialogue.ending is None:
            dialogue.announce_time_limit(now)
        recovery.advance(self._caller.last_frame_at, now)
        if recovery.gave_up:
            self._leave(recovery.gave_up.cause, now)
        elif dialogue.ending and recovery.is_idle:
            transfer = dialogue.ending is EndReason.TRANSFER
            self._end(
                Outcome.TRANSFERRED if transfer else Outcome.COMPLETED, dialogue.ending.value, now
            )
        elif now >= self._too_long_at + LAST_GOODBYE_SECONDS:
            self._leave(EndReason.TOO_LONG.value, now)
        elif (at := self._hand_over_at) and (now >= at or (dialogue.can_move and recovery.is_idle)):
            recovery.stream_lost(now)
            self._caller.hand_over(now)
            self._recorder.moment(MomentKind.HANDOVER, now)
            self._hand_over_by = None

    def _await_stream(self, now: float) -> None:
        """A stream's end is provisional. It is recorded as soon as the call seems over, and
        corrected by whatever else arrives in time."""
        caller = self._caller
        if caller.seems_over or caller.wait_is_over(now):
            outcome, cause = caller.verdict(self._recorder.outage_leg)
            if caller.state is StreamState.CLOSED and outcome is not Outcome.COMPLETED:
                self._open_caller_outage()
            self._record_end(outcome, cause, now)
        if caller.wait_is_over(now):
            self._stop_waiting(now)

    def _stop_waiting(self, now: float) -> None:
        if not self._caller.seems_over:
            self._dialogue.tools.drop_queue(now)
        self._dialogue.tools.call_ended(now)
        self._depart(Finish() if self.hung_up else Release())

    def _report(self, now: float) -> None:
        recorder, caller = self._recorder, self._caller
        if self.phase is CallPhase.LEAVING:
            recorder.set_activity(Activity.ENDING, now)
        elif caller.state is StreamState.CLOSED:
            recorder.set_activity(Activity.RECOVERING, now)
        else:
            recorder.set_activity(self._recovery.activity, now)
        version = (recorder.revision, caller.state, self._dialogue.version)
        if caller.number and self.phase is CallPhase.SERVING and version != self._saved:
            self._saved = version
            self._out.append(Save(self._checkpoint()))

    def _checkpoint(self) -> Checkpoint:
        recorder, caller = self._recorder, self._caller
        closed = caller.state is StreamState.CLOSED
        return Checkpoint(
            dialogue=self._dialogue.save(),
            call=recorder.call,
            outage=recorder.outage,
            ran_required_tool=recorder.ran_required_tool,
            handed_over=caller.handed_over,
            stream_cause=caller.cause if closed else "",
            stream_last_sign_at=caller.last_sign_at if closed else None,
            additions=self._dialogue.save_additions(),
        )

    def _stream_started(self, number: int, now: float) -> None:
        self._stream_closed(now)
        if self.phase is not CallPhase.SERVING:
            return
        if self._caller.state is StreamState.CLOSED and not self._caller.handed_over:
            self._open_caller_outage()
        self._caller.started(number, now)
        self._recorder.claim(number, now)
        self._recorder.moment(MomentKind.STREAM, now, self._recorder.call.node_id)
        self._recovery.stream_started(now)

    def _stream_closed(self, now: float, silent: bool = False) -> None:
        if self._caller.state is not StreamState.UP:
            return
        if self.phase is CallPhase.LEAVING:
            self._end(*self._leaving_as, now)
            return
        self._recovery.stream_lost(now)
        self._caller.closed(now, silent)
        if silent:
            self._open_caller_outage()

    def _open_caller_outage(self) -> None:
        """Most closes are hang-ups, so one is an outage only once something else says so."""
        caller = self._caller
        self._recorder.open_outage(
            Leg.CALLER, caller.failure, caller.last_sign_at, caller.closed_at
        )

    def _dismiss(self, cause: str, stream: int | None, now: float) -> None:
        if self._caller.state is StreamState.CLOSED and not self._caller.handed_over:
            self._open_caller_outage()
        if stream is not None:
            self._recorder.claim(stream, now)
            self._stream_closed(now)
        self._leave(cause, now)

    def _carry_out_order(self, order: events.Order, now: float) -> None:
        serving, model = self.phase is CallPhase.SERVING, self._recovery.model
        if order is events.Order.RESET and model.session is not None:
            model.reset_now(now)
        elif order is events.Order.END and serving:
            self._leave(causes.OPERATOR, now, Outcome.COMPLETED)
        elif order is events.Order.TRANSFER and serving and self._profile.transfer_number:
            self._leave(causes.OPERATOR, now, Outcome.TRANSFERRED)
        else:
            self._recorder.moment(MomentKind.IGNORED, now, order)

    def _leave(self, cause: str, now: float, outcome: Outcome = Outcome.LOST) -> None:
        """The last resort: the caller is told, then transferred or let go."""
        if self.phase is CallPhase.SERVING:
            self.phase, self._leaving_as = CallPhase.LEAVING, (outcome, cause)
            prompt = "transfer" if self._transfer_number(outcome) else "goodbye"
            connected = self._caller.state is StreamState.UP
            self._recovery.last_resort(prompt if connected else "", now)

    def _transfer_number(self, outcome: Outcome) -> str:
        return "" if outcome is Outcome.COMPLETED else self._profile.transfer_number

    def _end(self, outcome: Outcome, cause: str, now: float) -> None:
        """We end it, so no later evidence matters."""
        prompt = self._recovery.prompt
        self._recovery.stream_lost(now)
        self._record_end(outcome, cause, now)
        self._dialogue.tools.call_ended(now)
        told = self.phase is not CallPhase.LEAVING or prompt.played_bytes > 0
        self._depart(Finish(self._transfer_number(outcome), told))

    def _record_end(self, outcome: Outcome, cause: str, now: float) -> None:
        self._dialogue.transcript.call_ended(now)
        closed = self._caller.state is StreamState.CLOSED
        self._recorder.end(outcome, cause, self._caller.closed_at if closed else now, now)

    def _depart(self, command: Finish | Release) -> None:
        if self.phase is not CallPhase.ENDED:
            self.phase = CallPhase.ENDED
            self._out.append(command)
