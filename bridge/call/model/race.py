"""Races a second session, the rival, against a session that may have failed.

The detectors, `deafness` and `lateness`, say when a rival is wanted and what it has to prove. The
rival is given the call's context and the caller's unanswered speech. Whatever it sends is held back
until it has taken the call over, so the caller never hears both sessions, and only the session in
use ever runs a tool.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, Protocol, TypeVar

from bridge import causes
from bridge.call import events
from bridge.call.audio.replay_buffer import Excerpt
from bridge.call.events import Failure, Remedy
from bridge.call.model.detectors.reply_timer import Patience
from bridge.call.model.leg import ModelLeg, Proof, SuspectedFault
from bridge.call.profile import BYTES_PER_MS, WAIT_FOR_USER

# How long a rival has to report the caller's speech, or to begin the reply that it is asked for.
RACE_SECONDS = 2.5


class RaceResult(Enum):
    WON = auto()
    FAILED = auto()  # another rival may do better
    REFUSED = auto()  # by a rate limit or a content filter, which another rival would meet too
    SILENT = auto()  # the rival chose to say nothing


class Asker(Protocol):
    """Asks one session for its reply, when that is due."""

    @property
    def deadline(self) -> float | None: ...
    def advance(self, now: float) -> object: ...


A = TypeVar("A", bound=Asker)


@dataclass(slots=True)
class Race(Generic[A]):
    """What a rival has been given, and what it has sent so far."""

    rival: int
    fault: SuspectedFault
    briefing: object  # all that it has been told, to compare with what it would be told now
    excerpt: Excerpt
    started_at: float
    turn_ended_at: float | None  # the end of the turn whose reply has yet to begin, if any
    reply_has_begun: bool  # the session in use has said something, if only a preamble
    responses: A | None = None  # set if the rival has to reply
    held_back: list[events.SessionEvent] = field(default_factory=list)
    result: RaceResult | None = None
    response_id: str = ""  # of its unfinished response
    preambles: set[str] = field(default_factory=set)  # the ids of its items that are preambles
    hears_speech: bool = False  # it has reported the start of a turn, but not the end

    @property
    def ends_at(self) -> float:
        return self.started_at + RACE_SECONDS

    def receive(self, event: events.SessionEvent) -> None:
        """Holds one of the rival's events back, and notes whether it decides the race."""
        match event:
            case events.SpeechStarted():
                # The provider cancels any response when it hears speech.
                self.hears_speech, self.response_id = True, ""
                self._prove(Proof.SPEECH_START)
            case events.SpeechStopped(end_ms):
                self.hears_speech = False
                if self.excerpt.start + end_ms * BYTES_PER_MS > self.fault.ends_after:
                    self._prove(Proof.SPEECH_END)
            case events.ResponseStarted(response_id):
                self.response_id = response_id
            case (
                events.Preamble()
                | events.AnswerAudio()
                | events.AnswerText()
                | events.ToolCalled()
                | events.ResponseDone()
            ) if event.response_id != self.response_id:
                return
            case events.ToolCalled(name=name) if name == WAIT_FOR_USER:
                self.result = RaceResult.SILENT
                self._prove(Proof.REPLY)
            case events.AnswerAudio(audio=b""):
                return
            case events.Preamble(item_id=item_id):
                self.preambles.add(item_id)
            case events.AnswerAudio() if self.reply_has_begun and event.item_id in self.preambles:
                # If a second "let me check" could win, a model that needs time to think would be
                # made to start again by each rival.
                pass
            case events.AnswerAudio() | events.ToolCalled():
                self.note_answer()
            case events.ResponseDone(failure=failure, has_words=has_words):
                self.response_id = ""
                self.result = _without_answer(failure, has_words)
            case events.SessionError(Failure(remedy=Remedy.WAIT)):
                self.result = RaceResult.REFUSED
            case events.Pong() | events.SignOfLife() | events.BadMessage():
                return
        self.held_back.append(event)

    def note_answer(self) -> None:
        self._prove(Proof.REPLY, Proof.ANSWER)

    def _prove(self, *proofs: Proof) -> None:
        if self.fault.proof in proofs:
            self.result = RaceResult.WON


class Entrant(Protocol[A]):
    """What `Races` needs from a conversation in order to enter a rival in a race."""

    @property
    def is_responding(self) -> bool: ...
    def start_race(self, rival: int, fault: SuspectedFault, now: float) -> Race[A]: ...
    def briefing_for(self, rival: int, at: float) -> object: ...


class Races(Generic[A]):
    """Starts, follows and ends a call's races, of which there is one at a time."""

    def __init__(self, dialogue: Entrant[A], patience: Patience, model: ModelLeg) -> None:
        self.current: Race[A] | None = None
        self._dialogue = dialogue
        self._patience = patience
        self._model = model

    def advance(self, suspected: SuspectedFault | None, now: float) -> Race[A] | None:
        """Runs the race that `suspected` calls for. Returns it if the rival has won."""
        race, model = self.current, self._model
        if race is not None and model.rival != race.rival:
            race = self.current = None  # the rival's socket has failed, or the leg has stopped
        if model.session is None:
            return None  # there is nobody left to race, so the leg takes any rival into use
        if race is not None:
            if self._is_stale(race, suspected):
                self._drop(race, now)
            elif race.result is RaceResult.WON:
                return race
            elif race.responses is not None:
                self._await_reply(race, race.responses, now)
        elif suspected and self._may_race(suspected) and (rival := model.take_rival()):
            if suspected.needs_reply:
                self._patience.note_rival()
            self.current = self._dialogue.start_race(rival, suspected, now)
        return None

    def take(self, now: float) -> Race[A]:
        """Ends the race and returns it, because its rival has become the session in use."""
        race, self.current = self.current, None
        assert race is not None
        if race.responses is not None:
            self._patience.note_wait(now - race.started_at)
        return race

    def _await_reply(self, race: Race[A], responses: A, now: float) -> None:
        """Drops a rival that has not replied either, or asks it to reply if that is due."""
        if race.result is RaceResult.REFUSED:
            self._patience.note_refused_rival()
        elif race.result is RaceResult.SILENT and race.fault.proof is Proof.ANSWER:
            self._patience.note_silent_rival()
        if race.result is not None or (now >= race.ends_at and not race.response_id):
            self._drop(race, now)
        elif not (race.response_id or race.hears_speech):
            responses.advance(now)

    def _may_race(self, fault: SuspectedFault) -> bool:
        """A rival that only has to hear the caller must not take over in the middle of a reply."""
        return fault.needs_reply or not self._dialogue.is_responding

    def _is_stale(self, race: Race[A], suspected: SuspectedFault | None) -> bool:
        """Returns whether the suspicion is over, or the conversation has outrun the briefing."""
        return (
            suspected is None
            or (suspected.proof, suspected.since) != (race.fault.proof, race.fault.since)
            or not self._may_race(suspected)
            or self._dialogue.briefing_for(race.rival, race.started_at) != race.briefing
        )

    def _drop(self, race: Race[A], now: float) -> None:
        self._model.drop_rival(race.response_id, now)
        self.current = None


def _without_answer(failure: Failure | None, has_words: bool) -> RaceResult:
    """Judges a rival's response that has ended without audio or a tool call."""
    if failure is None:
        return RaceResult.FAILED if has_words else RaceResult.SILENT
    refused = failure.remedy is Remedy.WAIT or failure.cause == causes.CONTENT_FILTER
    return RaceResult.REFUSED if refused else RaceResult.FAILED
