"""The calls on this node, and the answer to each thing that Twilio asks about them."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from uuid import uuid4

from bridge.call import events
from bridge.call.commands import Finish
from bridge.call.profile import Identity, Profile
from bridge.call.records import Activity, CallRecord, Outcome, Record
from bridge.directory import Directory
from bridge.line import Line, Surroundings
from bridge.realtime.pool import Pool
from bridge.twilio import messages, tokens, twiml
from bridge.twilio.account import Account
from bridge.twilio.stream import Stream

MOST_STREAMS = 10
ENDINGS_KEPT = 5000
LAST_RESORT_SECONDS = 10.0
# After we close a stream, Twilio still has to ask us what to do with the caller.
LAST_WEBHOOK_SECONDS = 1.5


class Switchboard:
    def __init__(
        self,
        account: Account,
        pool: Pool,
        directory: Directory,
        record: Callable[[Record], None],
    ) -> None:
        self.node_id = uuid4().hex[:12]
        self.account = account
        self.draining = False
        self.lines: dict[str, Line] = {}
        self._directory = directory
        self._record = record
        self._endings: OrderedDict[str, tuple[Finish, str]] = OrderedDict()
        self._idle = asyncio.Event()
        self._around = Surroundings(self.node_id, pool, record, self._finished)

    def answer(self, sid: str, caller: str, called: str) -> str:
        """Twilio may ask twice. The second answer is the same as the first."""
        if sid not in self.lines and sid not in self._endings:
            identity = Identity(sid, caller, called, time.time())
            profile = self._directory.find(called)
            if profile is None:
                self._turn_away(identity)
            else:
                line = self._open(identity, profile)
                if self.draining:
                    line.tell(events.Dismissed("shutdown"))
        return self._instructions(sid)

    def resume(self, sid: str, called: str) -> str:
        """A stream has ended, and the caller is still there."""
        if line := self.lines.get(sid):
            line.tell(events.StreamFailed())
            line.streams_offered += 1
            if line.streams_offered > MOST_STREAMS:
                line.tell(events.Dismissed("too_many_streams"))
        elif sid not in self._endings:
            # The process that carried this call has died.
            return _last_resort(self._directory.find(called))
        return self._instructions(sid)

    def stream_failed(self, sid: str, stream_sid: str) -> None:
        line = self.lines.get(sid)
        if line is not None and line.stream_sid in ("", stream_sid):
            line.tell(events.StreamFailed())

    def hung_up(self, sid: str) -> None:
        if line := self.lines.get(sid):
            line.tell(events.HungUp())

    def admit(self, start: messages.Start, stream: Stream) -> Line | None:
        """Gives the stream to its call, if its token is good and has not been used."""
        redeemed = tokens.redeem(start.token, start.call_sid)
        if redeemed is None or start.call_sid in self._endings:
            return None
        identity, number = redeemed
        line = self.lines.get(identity.sid)
        if line is None and number == 1 and (profile := self._directory.find(identity.called)):
            line = self._open(identity, profile)
        if line is None or number <= line.stream_number:
            return None
        line.take_stream(stream, number)
        return line

    async def drain(self, seconds: float) -> None:
        """Lets calls finish, then gives the last resort to those that have not."""
        self.draining = True
        await self._until_idle(seconds)
        if self.lines:
            for line in list(self.lines.values()):
                line.tell(events.Dismissed("shutdown"))
            await self._until_idle(LAST_RESORT_SECONDS)
            await asyncio.sleep(LAST_WEBHOOK_SECONDS)

    async def _until_idle(self, seconds: float) -> None:
        if self.lines:
            self._idle.clear()
            timer = asyncio.get_running_loop().call_later(seconds, self._idle.set)
            await self._idle.wait()
            timer.cancel()

    def _open(self, identity: Identity, profile: Profile) -> Line:
        line = self.lines[identity.sid] = Line(
            identity, profile, self._directory.prompts(profile), self._around
        )
        line.tick()
        return line

    def _instructions(self, sid: str) -> str:
        if line := self.lines.get(sid):
            return twiml.stream(self.account, tokens.issue(line.identity, line.streams_offered))
        return twiml.ending(*self._endings[sid])

    def _turn_away(self, identity: Identity) -> None:
        at = identity.started_at
        self._record(
            CallRecord(
                id=identity.sid,
                as_of=at,
                node_id=self.node_id,
                agent_name="",
                caller=identity.caller,
                called=identity.called,
                started_at=at,
                ended_at=at,
                activity=Activity.ENDED,
                outcome=Outcome.LOST,
                cause="no_agent",
            )
        )
        self._remember(identity.sid, Finish(caller_told=False), "")

    def _finished(self, line: Line, finish: Finish) -> None:
        self.lines.pop(line.identity.sid, None)
        self._remember(line.identity.sid, finish, line.profile.language)
        if not self.lines:
            self._idle.set()

    def _remember(self, sid: str, finish: Finish, language: str) -> None:
        self._endings[sid] = finish, language
        if len(self._endings) > ENDINGS_KEPT:
            self._endings.popitem(last=False)


def _last_resort(profile: Profile | None) -> str:
    if profile is None:
        return twiml.ending(Finish(caller_told=False), "")
    return twiml.ending(Finish(profile.transfer_number, caller_told=False), profile.language)
