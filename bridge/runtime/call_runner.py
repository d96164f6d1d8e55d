"""The shell around one call's core: it feeds in sockets and the clock, and carries out commands."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import SystemRandom

import aiohttp
from django.utils.crypto import salted_hmac

from bridge.call import commands, events
from bridge.call.call import Call
from bridge.call.checkpoint import Checkpoint
from bridge.call.dialogue.tools import not_sent
from bridge.call.profile import Identity, Profile, Prompts
from bridge.ownership.state import SharedState
from bridge.realtime import protocol
from bridge.realtime.pool import Pool
from bridge.realtime.socket import RealtimeSocket
from bridge.records import CallRecord, OutageRecord, Outcome, Record, ToolRecord, ToolResult
from bridge.runtime import tool_requests
from bridge.runtime.call_control import CallControl
from bridge.twilio.stream import Stream
from bridge.twilio.tokens import Ticket

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NodeServices:
    """What a node gives to each of its calls."""

    node_id: str
    pool: Pool
    http: aiohttp.ClientSession
    control: CallControl
    record: Callable[[Record], None]
    departed: Callable[["CallRunner", commands.Finish | None], None]


class CallRunner:
    def __init__(
        self, identity: Identity, profile: Profile, prompts: Prompts, node: NodeServices
    ) -> None:
        self.identity = identity
        self.profile = profile
        self.stream_number = 0
        self.stream_sid = ""
        self._node = node
        self._routes = node.pool.routes(profile.model)
        self._stream: Stream | None = None
        self._sessions: dict[int, RealtimeSocket] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0
        self._saved_gist: object = None
        # The call's clock reads as the time of day, but never jumps when that is corrected.
        self._epoch = time.time() - time.monotonic()
        health = [route.health for route in self._routes]
        secret = salted_hmac("bridge.keypad", identity.sid, algorithm="sha256").digest()
        self.call = Call(
            identity, profile, prompts, health, node.node_id, SystemRandom(), secret, self._now()
        )

    def restore(self, checkpoint: Checkpoint, stream: int, seen_at: float) -> None:
        self.stream_number = stream
        self.call.restore(checkpoint, stream, seen_at, self._now())

    def tell(self, event: events.CallEvent) -> None:
        if isinstance(event, events.Order):
            self._log(logging.INFO, "an operator's order: %s", event)
        self._drive(partial(self.call.on_event, event))

    def tick(self) -> None:
        self._timer = None
        self._drive(self.call.on_timer)

    def take_stream(self, stream: Stream, number: int) -> None:
        """The newest stream owns the call, even while the old one still looks alive."""
        if old := self._let_go_of_stream():
            old.close()
        self._stream, self.stream_number, self.stream_sid = stream, number, stream.sid
        self.tell(events.StreamStarted(number))

    def refuse_stream(self, number: int, cause: str) -> None:
        self.stream_number = number
        self.tell(events.Dismissed(cause, number))

    def hear(self, stream: Stream, payload: str, audio: bytes) -> None:
        """One of the caller's frames."""
        if stream is self._stream:
            session = self.call.on_audio(audio, time.monotonic() + self._epoch)
            if session is not None:
                self._sessions[session].send(protocol.append(payload))

    def from_stream(self, stream: Stream, event: events.CallEvent) -> None:
        if stream is self._stream:
            self.tell(event)

    def stream_closed(self, stream: Stream) -> None:
        if stream is self._stream:
            self._stream = None
            self.tell(events.StreamClosed())

    def _now(self) -> float:
        return time.monotonic() + self._epoch

    def _from_session(self, number: int, event: events.SessionEvent) -> None:
        if number in self._sessions:
            if self.call.takes_in_passing(number, event, self._now()):
                return
            if isinstance(event, events.SessionError):
                self._log(logging.INFO, "the provider reported %r", event.failure.cause)
            self._drive(partial(self.call.on_session, number, event))

    def _drive(self, step: Callable[[float], list[commands.Command]]) -> None:
        now = self._now()
        try:
            self._carry_out(step(now), now)
        except Exception:
            # A bug must not leave a caller in silence, or a call open for ever.
            logger.exception("call=%s failed inside Steadyline", self.identity.sid)
            self._carry_out(self.call.abort(now), now)
        self._set_timer(now)

    def _carry_out(self, todo: list[commands.Command], now: float) -> None:
        for command in todo:
            if isinstance(command, commands.ToStream):
                self._to_stream(command)
            elif isinstance(command, Record):
                self._record(command)
            elif isinstance(command, commands.ToSession):
                self._to_session(command)
            else:
                self._to_node(command, now)

    def _set_timer(self, now: float) -> None:
        """A timer that fires early is harmless, so one is only ever brought earlier."""
        deadline = self.call.deadline
        if self._timer is not None and (deadline is None or deadline < self._timer_at):
            self._timer.cancel()
            self._timer = None
        if self._timer is None and deadline is not None:
            self._timer_at = deadline
            self._timer = asyncio.get_running_loop().call_later(deadline - now, self.tick)

    def _to_stream(self, command: commands.ToStream) -> None:
        if (stream := self._stream) is None:
            return
        match command:
            case commands.Play(audio, mark):
                stream.play(audio, mark)
            case commands.Mark(name):
                stream.mark(name)
            case commands.Clear():
                stream.clear()
            case commands.CloseStream():
                self._stream = None
                stream.close()

    def _to_session(self, command: commands.ToSession) -> None:
        match command:
            case commands.OpenSession(number, provider):
                report = partial(self._from_session, number)
                self._sessions[number] = self._routes[provider].open(self.profile.name, report)
            case commands.CloseSession(number):
                self._sessions.pop(number).close()
            case commands.Ping(number, sent_at):
                self._sessions[number].ping(sent_at)
            case _:
                session = self._sessions[command.session]
                session.send(protocol.encode(command, self.profile, session.provider))

    def _to_node(self, command: commands.ToNode, now: float) -> None:
        control, ticket = self._node.control, Ticket(self.identity, self.stream_number)
        state = partial(SharedState, self.identity.sid, self.stream_number, now)
        finish = partial(control.finish, self.identity, self.profile.language)
        match command:
            case commands.RunTool():  # an errand, so that it finishes even if the call does first
                control.start(self.identity.sid, self._run_tool(command, ticket))
            case commands.Save(checkpoint):
                control.ownership.put(
                    state(checkpoint, profile=self.profile), self._is_news(checkpoint)
                )
            case commands.ReplaceStream():
                control.replace_stream(ticket, self._let_go_of_stream(), self._told_about(ticket))
            case commands.AskTwilio():
                control.ask_twilio(ticket, self._told_about(ticket))
            case commands.Finish():
                finish(state(finish=command), self._let_go_of_stream())
                self._depart(command)
            case commands.HandStreamOver():
                control.hand_over(self.identity.sid, self._let_go_of_stream())
            case commands.Release():
                finish(state(), self._let_go_of_stream())
                self._depart(None)

    def _is_news(self, checkpoint: Checkpoint) -> bool:
        """Whether it has to be written at once. One that only adds turns can wait for a batch."""
        saved = checkpoint.dialogue
        gist = (
            (self.stream_number, checkpoint.stream_cause, checkpoint.handed_over),
            (checkpoint.outage, saved.begun, saved.runs, saved.ending, checkpoint.additions),
        )
        is_news, self._saved_gist = gist != self._saved_gist, gist
        return is_news

    def _told_about(self, ticket: Ticket) -> Callable[[events.CallEvent], None]:
        """An errand's findings are about one stream, and a newer one may have started since."""
        return lambda event: self.tell(event) if self.stream_number == ticket.stream else None

    def _let_go_of_stream(self) -> Stream | None:
        stream, self._stream = self._stream, None
        return stream

    async def _run_tool(self, command: commands.RunTool, ticket: Ticket) -> None:
        if command.idempotency_key and not await self._node.control.may_send(ticket, command.run):
            self.tell(not_sent(command.run))
        else:
            self.tell(await tool_requests.run(self._node.http, command, self.identity))

    def _record(self, record: Record) -> None:
        self._node.record(record)
        match record:
            # Not its detail: that is the provider's text, which may quote the conversation.
            case OutageRecord(leg=leg, cause=cause, result=result) if record.ended_at:
                self._log(logging.INFO, "%s leg outage (%r): %s", leg, cause, result)
            case CallRecord(outcome=Outcome.LOST, cause=cause):
                self._log(logging.WARNING, "was lost (%s)", cause)
            case ToolRecord(result=ToolResult.FAILED | ToolResult.UNKNOWN):
                self._log(
                    logging.WARNING, "tool %r: %s, %s", record.name, record.result, record.detail
                )

    def _depart(self, finish: commands.Finish | None) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()
        self._node.departed(self, finish)

    def _log(self, level: int, message: str, *args: object) -> None:
        logger.log(level, f"call=%s {message}", self.identity.sid, *args)
