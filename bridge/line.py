"""The shell around one call's core: it feeds in sockets and the clock, and carries out commands."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import SystemRandom

from bridge import prompts
from bridge.call import commands, events
from bridge.call.call import Call
from bridge.call.profile import Identity, Profile
from bridge.call.records import CallRecord, OutageRecord, Record, ResetRecord, TurnRecord
from bridge.realtime import protocol
from bridge.realtime.provider import Provider
from bridge.realtime.session import Session
from bridge.twilio import messages
from bridge.twilio.stream import Stream

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Surroundings:
    """What a node gives to each of its calls."""

    node_id: str
    provider: Provider
    record: Callable[[Record], None]
    keep: Callable[[asyncio.Task[None]], None]
    finished: Callable[["Line", commands.Finish], None]


class Line:
    def __init__(self, identity: Identity, profile: Profile, around: Surroundings) -> None:
        self.identity = identity
        self.profile = profile
        self.streams_offered = 1
        self.stream_number = 0
        self.stream_sid = ""
        self._around = around
        self._call = Call(
            identity, profile, prompts.audio(profile.language), around.node_id, SystemRandom()
        )
        self._stream: Stream | None = None
        self._sessions: dict[int, Session] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0
        # The call's clock reads as the time of day, but never jumps when that is corrected.
        self._epoch = time.time() - time.monotonic()

    def tell(self, event: events.CallEvent) -> None:
        self._drive(partial(self._call.on_event, event))

    def tick(self) -> None:
        self._timer = None
        self._drive(self._call.on_timer)

    def take_stream(self, stream: Stream, number: int) -> None:
        """The newest stream owns the call, even while the old one still looks alive."""
        if self._stream is not None:
            self._stream.close()
        self._stream, self.stream_number, self.stream_sid = stream, number, stream.sid
        self.tell(events.StreamStarted())

    def from_stream(self, stream: Stream, message: messages.Message) -> None:
        if stream is not self._stream:
            return
        if isinstance(message, messages.Media):
            session = self._call.on_audio(message.audio, time.monotonic() + self._epoch)
            if session is not None:
                self._sessions[session].send(protocol.append(message.payload))
        elif not isinstance(message, messages.Start):
            self.tell(message)

    def stream_closed(self, stream: Stream) -> None:
        if stream is self._stream:
            self._stream = None
            self.tell(events.StreamClosed())

    def _from_session(self, number: int, event: events.SessionEvent) -> None:
        if number in self._sessions:
            if isinstance(event, events.SessionError):
                self._log(logging.INFO, "the provider reported %s", event.failure.cause)
            self._drive(partial(self._call.on_session, number, event))

    def _drive(self, step: Callable[[float], list[commands.Command]]) -> None:
        now = time.monotonic() + self._epoch
        try:
            todo = step(now)
        except Exception:
            # A bug in the core must not leave a caller in silence, or a call open for ever.
            logger.exception("call=%s failed inside Steadyline", self.identity.sid)
            todo = self._call.abort(now)
        for command in todo:
            self._carry_out(command)
        self._set_timer(now)

    def _set_timer(self, now: float) -> None:
        """A timer that fires early is harmless, so one is only ever brought earlier."""
        deadline = self._call.deadline
        if self._timer is not None and (deadline is None or deadline < self._timer_at):
            self._timer.cancel()
            self._timer = None
        if self._timer is None and deadline is not None:
            self._timer_at = deadline
            self._timer = asyncio.get_running_loop().call_later(deadline - now, self.tick)

    def _carry_out(self, command: commands.Command) -> None:
        match command:
            case commands.Play(audio, mark):
                if self._stream is not None:
                    self._stream.play(audio, mark)
            case commands.Clear():
                if self._stream is not None:
                    self._stream.clear()
            case commands.OpenSession(number):
                report = partial(self._from_session, number)
                self._sessions[number] = Session(self._around.provider, self.profile.model, report)
                self._around.keep(self._sessions[number].task)
            case commands.CloseSession(number):
                self._sessions.pop(number).close()
            case commands.Ping(number, sent_at):
                self._sessions[number].send(sent_at)
            case commands.Finish():
                self._finish(command)
            case CallRecord() | OutageRecord() | ResetRecord() | TurnRecord():
                self._record(command)
            case _:
                self._sessions[command.session].send(protocol.encode(command, self.profile))

    def _record(self, record: Record) -> None:
        self._around.record(record)
        match record:
            case OutageRecord(leg=leg, cause=cause, result=result, detail=detail):
                self._log(logging.INFO, "%s leg outage (%s) is %s %r", leg, cause, result, detail)
            case CallRecord(outcome=outcome, cause=cause) if cause:
                self._log(logging.WARNING, "ended as %s (%s)", outcome, cause)

    def _finish(self, finish: commands.Finish) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()
        if self._stream is not None:
            self._stream.close()
            self._stream = None
        self._around.finished(self, finish)

    def _log(self, level: int, message: str, *args: object) -> None:
        logger.log(level, f"call=%s {message}", self.identity.sid, *args)
