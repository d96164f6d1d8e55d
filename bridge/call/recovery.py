"""Gives a connected caller a working conversation, and decides what they hear while it is not."""

from collections.abc import Sequence
from random import Random

from bridge.call import events
from bridge.call.audio import loudness
from bridge.call.audio.hold_music import HoldMusic
from bridge.call.audio.playback import Clip, Playback
from bridge.call.commands import Command
from bridge.call.dialogue.answers import Answers
from bridge.call.dialogue.dialogue import Dialogue
from bridge.call.dialogue.silences import Silences
from bridge.call.dialogue.turn_end import TurnEnd
from bridge.call.model import leg as model_leg
from bridge.call.model.deafness import DeafnessDetector, Race
from bridge.call.model.leg import ModelLeg, ModelLegState, SuspectedFault
from bridge.call.model.provider_health import ProviderHealth
from bridge.call.profile import Profile, Prompts
from bridge.call.recorder import Recorder
from bridge.records import Activity, Leg, MomentKind, Result

# A session takes a second or two even on a good day. With no fault to excuse, that is a pause.
CALM_HOLD_AFTER_SECONDS = 3.0
# How often we listen for a caller who speaks over a goodbye that has no session to hear them.
LISTEN_SECONDS = 0.1
_BILLED = (events.ResponseDone, events.SummaryDone, events.SpeechTranscribed)


class Recovery:
    def __init__(
        self,
        out: list[Command],
        profile: Profile,
        prompts: Prompts,
        providers: Sequence[ProviderHealth],
        recorder: Recorder,
        random: Random,
        secret: bytes,
    ) -> None:
        self.model = ModelLeg(out, profile, providers, random)
        self.playback = Playback(out)
        self.prompt = Clip()  # the latest apology or last resort
        self.gave_up: events.Failure | None = None
        self._profile = profile
        self._prompts = prompts
        self._recorder = recorder
        self._hold_music = HoldMusic(self.playback, prompts.hold)
        self._on_hold_since: float | None = None
        self.dialogue = Dialogue(out, profile, self.playback, self._hold_music, recorder, secret)
        self._answers = Answers(
            out, profile, self.dialogue, self.playback, self._hold_music, recorder
        )
        self._deafness = DeafnessDetector(profile, self.dialogue, self.model)
        self._turn_end = TurnEnd(profile, self.dialogue, recorder)
        self._silences = Silences(
            profile, prompts.filler, self.dialogue, self.playback, self._hold_music, self._deafness
        )
        # A session that was lost during the goodbye, and the position from which nobody listened.
        self._lost_at_goodbye: tuple[model_leg.Lost, int] | None = None
        self._listen_at: float | None = None
        self._held_by_limit = False
        self._stream_was_lost = False  # the caller has had no stream for part of this outage

    @property
    def deadlines(self) -> list[float | None]:
        parts = (self.playback, self._hold_music, self._silences, self._turn_end, self._deafness)
        own = [self._listen_at, *(part.deadline for part in parts)]
        return [*self.model.deadlines, *self.dialogue.deadlines, *own]

    @property
    def is_idle(self) -> bool:
        """Nobody speaks or is about to, as far as either the session or we can hear."""
        return self.dialogue.is_idle and not self._deafness.has_unreported_sound

    @property
    def prompt_playing(self) -> bool:
        return self.prompt.played_bytes < self.prompt.sent_bytes and not self.prompt.abandoned

    @property
    def activity(self) -> Activity:
        if self._hold_music.playing:
            return Activity.ON_HOLD
        if self._recorder.outage or self.model.state is ModelLegState.STALLED:
            return Activity.RECOVERING
        if self.model.state is ModelLegState.RESETTING:
            return Activity.RESETTING
        return Activity.TALKING if self.model.session else Activity.CONNECTING

    @property
    def _only_goodbye_is_left(self) -> bool:
        return self.dialogue.ending is not None and self.dialogue.tools.running_since is None

    def stream_started(self, now: float) -> None:
        self._stream_was_lost = self._recorder.outage is not None
        self._start_model(now)

    def _start_model(self, now: float) -> None:
        self._lost_at_goodbye = None
        self.model.start(now, served_before=self.dialogue.transcript.begun)
        troubled = self._recorder.outage is not None
        seconds = self._profile.hold_after_seconds if troubled else CALM_HOLD_AFTER_SECONDS
        self._hold_music.start_at(now + seconds)

    def stream_lost(self, now: float) -> None:
        """An open session costs money, and there is usually nobody left to use it."""
        self._stop_model(now)
        self.dialogue.stream_lost(now)
        self.prompt = Clip()

    def last_resort(self, prompt: str, now: float) -> None:
        """`prompt` is empty if there is nobody to hear one."""
        self._stop_model(now)
        self._recorder.close_outage(Result.FAILED, now)
        self.dialogue.detach()
        self.dialogue.stop_playback(now)
        self._play_prompt(prompt, now)

    def record_hold(self, now: float) -> None:
        if self._hold_music.playing:
            self._on_hold_since = self._on_hold_since or now
        elif self._on_hold_since is not None:
            self._recorder.moment(MomentKind.HOLD, now, seconds=now - self._on_hold_since)
            self._on_hold_since = None

    def takes_in_passing(self, session: int, event: events.SessionEvent, now: float) -> bool:
        model = self.model
        if session != model.session or model.state is not ModelLegState.UP:
            return False
        # A first pong starts the watch for a frozen session, which is a new deadline, and any
        # pong may be the one that shows the session to have ignored the caller.
        watched = isinstance(event, events.Pong) and model.liveness.is_watching
        watched = watched and not self._deafness.has_unreported_sound
        if passing := watched or isinstance(event, events.SignOfLife):
            self.receive(session, event, now)
        return passing

    def receive(self, session: int, event: events.SessionEvent, now: float) -> None:
        if isinstance(event, events.BadMessage):
            self._recorder.bad_message()
        self._deafness.receive(session, event)
        if self.model.receive(session, event, now):
            self._answers.receive(event, now)
            self.dialogue.receive(event, now)
            if isinstance(event, _BILLED) and event.usage:
                self._recorder.add_usage(event.usage, now)

    def advance(self, last_frame_at: float, now: float) -> None:
        model, dialogue = self.model, self.dialogue
        self._take_notices(now)
        self._turn_end.advance(last_frame_at, now)
        if no_reply := dialogue.advance(now):
            model.lose(no_reply.failure, no_reply.since, now)
            self._take_notices(now)
        self._listen_over_goodbye(now)
        if race := self._deafness.advance(now):
            self._let_rival_take_over(race, now)
        suspected = self._wait_out_limit(now) or self._deafness.suspected
        model.advance(now, dialogue.between_turns, suspected)
        self._take_notices(now)
        if self.gave_up:
            return
        if not self.prompt_playing:
            dialogue.open(now)
            # Replayed audio is examined at once, because the tape soon drops it.
            self._deafness.examine(now)
        if model.state is ModelLegState.STALLED:
            self._hold_music.start_at(now + self._profile.hold_after_seconds)
        else:
            self._silences.advance(now)
        self._hold_music.advance(now)

    def _let_rival_take_over(self, race: Race, now: float) -> None:
        assert self._deafness.suspected is not None
        self.dialogue.ending = None  # the caller has spoken over the goodbye
        self.model.rival_won(self._deafness.suspected, now)
        self._take_notices(now)
        self.dialogue.open(now, race.excerpt)
        self._deafness.follow_session()
        for event in race.reported:
            self.receive(race.rival, event, now)

    def _wait_out_limit(self, now: float) -> SuspectedFault | None:
        """Records a long rate limit as an outage, and returns the doubt that seeks a fallback."""
        limit = self.dialogue.rate_limit
        if limit.failure is None or not limit.is_long:
            if self._held_by_limit and not limit.since:
                self._recorder.close_outage(Result.RECOVERED, now)
            self._held_by_limit = False
            return None
        if self._only_goodbye_is_left:
            self.model.lose(limit.failure, limit.since, now)
            self._take_notices(now)
            return None
        self._held_by_limit = True
        self._recorder.open_outage(Leg.MODEL, limit.failure, limit.since, now)
        if limit.is_out_of_time:
            self.model.abandon(limit.failure)
        return SuspectedFault(limit.failure, limit.since, needs_other_provider=True)

    def _listen_over_goodbye(self, now: float) -> None:
        """Recovers the session after all, if the caller turns out to have more to say."""
        if self._lost_at_goodbye is None:
            return
        (lost, position), dialogue = self._lost_at_goodbye, self.dialogue
        self._listen_at = now + LISTEN_SECONDS
        if (
            loudness.find_speech(
                dialogue.replay_buffer.between(position, dialogue.replay_buffer.end)
            )
            is not None
        ):
            dialogue.ending = None
            dialogue.stop_playback(now)
            self._recorder.open_outage(Leg.MODEL, lost.failure, lost.since, now)
            self._start_model(now)

    def _take_notices(self, now: float) -> None:
        dialogue = self.dialogue
        while self.model.notices:
            match self.model.notices.popleft():
                case model_leg.Lost() as lost if self._only_goodbye_is_left:
                    # The call is all but over, so there is nothing to recover.
                    if not dialogue.ending_is_final:
                        self._lost_at_goodbye = lost, self._deafness.unchecked_from
                    self.model.stop()
                    self.model.notices.clear()
                    dialogue.detach()
                    self._hold_music.end(now)
                case model_leg.Lost(failure, since):
                    self._recorder.open_outage(Leg.MODEL, failure, since, now)
                    if not dialogue.ending_is_final:
                        dialogue.ending = None  # the next session has a result to pass on first
                    dialogue.detach()
                    self._hold_music.start_at(now + self._profile.hold_after_seconds)
                case model_leg.Switched(session, planned):
                    if planned:
                        self._recorder.reset(None, now)
                    provider, seconds = str(session.provider), now - session.connected_at
                    self._recorder.moment(MomentKind.SESSION, now, provider, seconds)
                    self._restore(session, now)
                case model_leg.ResetBegan():
                    dialogue.summarise(now)
                case model_leg.ResetFailed(failure):
                    self._recorder.reset(failure, now)
                case model_leg.GaveUp(failure):
                    self.gave_up = failure

    def _restore(self, session: model_leg.Candidate, now: float) -> None:
        self.dialogue.detach()
        raced = session.stage is model_leg.Stage.RACING
        if raced:  # it is about to answer, and an apology would only keep the caller waiting
            self._hold_music.end(now)
        # An apology that is still playing covers this outage too.
        apologised = self.prompt_playing
        leg = self._recorder.outage_leg
        noticed = self._hold_music.stop() or self.dialogue.answer_was_cut or self._stream_was_lost
        self._stream_was_lost = False
        if noticed and not (apologised or raced):
            self.dialogue.stop_playback(now)
            if leg is not None:
                self._play_prompt("apology", now)
                apologised = True
        self.dialogue.attach(session.number, apologised, briefed=raced)
        self._recorder.close_outage(Result.RECOVERED, now)

    def _stop_model(self, now: float) -> None:
        """A wait that might still have come to nothing counts as an outage if it is cut short."""
        model = self.model
        model.confirm_stall(now)
        if model.state is ModelLegState.OPENING and self._hold_music.playing and not model.notices:
            self._recorder.open_outage(Leg.MODEL, model.last_failure, model.started_at, now)
        model.stop()
        self._take_notices(now)

    def _play_prompt(self, kind: str, now: float) -> None:
        self.prompt = Clip()
        if kind:
            self.playback.play(self.prompt, getattr(self._prompts, kind), now)
            self._recorder.moment(MomentKind.PROMPT, now, kind)
