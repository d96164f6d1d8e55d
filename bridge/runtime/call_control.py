"""Does for calls whatever has to wait for Postgres or for Twilio's API.

The work runs in background tasks, with deadlines, so that no audio waits for it.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import aiohttp

from bridge.call import events
from bridge.call.profile import Identity
from bridge.ownership.fence import Fence
from bridge.ownership.peers import Peers
from bridge.ownership.state import CLAIM_SECONDS, SharedState
from bridge.ownership.store import DEADLINE_SECONDS, OwnershipStore, UnreachableError
from bridge.runtime.decisions import Decision, EndCall, OfferStream, Ticket
from bridge.testcalls import sandbox
from bridge.twilio import twiml
from bridge.twilio.account import Account
from bridge.twilio.rest import Rest, RestError
from bridge.twilio.stream import Stream

logger = logging.getLogger(__name__)

HANDOVER_COMMIT_SECONDS = 2.5
RECHECK_SECONDS = 0.25

# Gives a task's findings back to its call.
Report = Callable[[events.CallEvent], None]


class _Owner(Enum):
    THIS_NODE = auto()
    ANOTHER_NODE = auto()
    CHANGING = auto()  # A rescuer has claimed the call, or its next stream is arriving somewhere.
    UNKNOWN = auto()


class CallControl:
    """Saves, moves and ends calls. Before it acts on a call, it checks who owns that call.

    Twilio does not know a test call, so it is never asked about one. Such a call is over as soon as
    its stream is.
    """

    def __init__(
        self,
        account: Account,
        http: aiohttp.ClientSession,
        ownership: OwnershipStore,
        peers: Peers,
        fence: Fence,
    ) -> None:
        self._account = account
        self._rest = Rest(http, account)
        self._ownership = ownership
        self._peers = peers
        self._fence = fence
        self._tasks: set[asyncio.Task[None]] = set()
        self._unsettled: dict[str, int] = {}  # Maps a call's sid to the number of its stream.

    @property
    def has_tasks(self) -> bool:
        return bool(self._tasks)

    async def wait_for_tasks(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    def start(
        self, sid: str, work: Coroutine[Any, Any, None], then_close: Stream | None = None
    ) -> None:
        """Runs `work` for a call in a background task. A leaving node waits for these tasks."""

        async def run() -> None:
            try:
                await work
            except RestError as error:
                logger.warning("call=%s %s", sid, error)
            finally:
                if then_close is not None:
                    then_close.close()

        task = asyncio.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def mark_unsettled(self, sid: str, stream: int) -> None:
        """Notes that a call's stream has ended while the caller may still be on the line.

        Such a call is not announced and its checkpoint is not deleted, so that a rescuer can
        step in.
        """
        self._unsettled[sid] = stream

    def is_unsettled(self, sid: str, stream: int) -> bool:
        return self._unsettled.get(sid) == stream

    def save(self, state: SharedState, urgent: bool) -> None:
        """Shares a call's state. A test call's has no checkpoint, so no release will rescue it."""
        if sandbox.is_test(state.sid):
            state = replace(state, checkpoint=None, profile=None)
        self._ownership.put(state, urgent)

    async def may_send(
        self, ticket: Ticket, run: int, is_between_streams: Callable[[], bool] = lambda: False
    ) -> bool:
        """Returns whether the request of a write, which must not be repeated, may be sent.

        The checkpoint is committed first, so that whichever node has the call next knows of the
        request. Without Postgres the request is sent anyway, unless there is reason to think that
        the call has moved. If the call moved only after that checkpoint, its new node takes the
        request as sent and will never send it, so this node still has to.
        """
        sid, give_up_at = ticket.identity.sid, time.monotonic() + CLAIM_SECONDS + 1
        while time.monotonic() < give_up_at:
            if not await self._ownership.commit() and not self._may_have_moved(sid, ticket.stream):
                return True
            if is_between_streams():
                # Another node may have read the call just before this checkpoint. It gets time to
                # say so, or both nodes would send the request.
                await asyncio.sleep(RECHECK_SECONDS)
            owner = await self._owner(ticket)
            if owner is _Owner.ANOTHER_NODE:
                return await self._is_in_checkpoint(sid, run) and time.monotonic() < give_up_at
            if owner is _Owner.THIS_NODE or (
                owner is _Owner.UNKNOWN and not self._may_have_moved(sid, ticket.stream)
            ):
                return True
            await asyncio.sleep(RECHECK_SECONDS)
        return False

    def replace_stream(self, ticket: Ticket, stream: Stream | None, report: Report) -> None:
        """Offers a new stream in place of one that has gone silent, and then closes the old one."""
        self.mark_unsettled(ticket.identity.sid, ticket.stream)
        self.start(ticket.identity.sid, self._offer_if_owner(ticket, report), then_close=stream)

    def ask_twilio(self, ticket: Ticket, report: Report) -> None:
        """Asks Twilio whether the caller is still on the line, and if so offers a new stream."""

        async def ask() -> None:
            sid = ticket.identity.sid
            if sandbox.is_test(sid) or await self._rest.is_over(sid):
                report(events.HungUp())
                return
            report(events.StillThere())
            await self._offer_if_owner(ticket, report)

        self.mark_unsettled(ticket.identity.sid, ticket.stream)
        self.start(ticket.identity.sid, ask())

    async def offer_next_stream(self, ticket: Ticket) -> bool:
        """Has Twilio leave the ticket's stream for a new one. Returns False if the call is over."""
        offer = OfferStream(Ticket(ticket.identity, ticket.stream + 1))
        return await self._redirect(ticket.identity.sid, offer)

    def finish(
        self, identity: Identity, language: str, state: SharedState, stream: Stream | None
    ) -> None:
        """Stores that a call has left this node, and then closes its stream.

        Once the stream closes, Twilio may ask any node what to do next. If Postgres does not take
        the ending in time for that node to read it, Twilio is told the ending through its API.
        """

        async def publish() -> None:
            if state.finish is None or await self._ownership.commit():
                return
            if not self._may_have_moved(state.sid, state.stream):
                await self._redirect(state.sid, EndCall(identity, state.finish, language))

        was_unsettled = self._unsettled.pop(state.sid, 0) == state.stream
        may_go_on = was_unsettled or self._fence.is_fenced(state.sid)
        if state.stream and (state.finish or not may_go_on):
            self._ownership.put(state)
        if stream is not None:
            self.start(state.sid, publish(), then_close=stream)

    def hand_over(
        self, sid: str, stream: Stream | None, take_back: Callable[[Stream], bool]
    ) -> None:
        """Closes the stream once the checkpoint is in Postgres, so that another node resumes.

        If Postgres has just stalled, the next node could not read the call's context. The stream
        is then offered to `take_back`, which returns whether the call goes on here for now.
        """

        async def commit() -> None:
            if not await self._ownership.commit(HANDOVER_COMMIT_SECONDS):
                if stream is not None and take_back(stream):
                    logger.warning("call=%s stays until Postgres takes its checkpoint", sid)
                    return
                logger.warning("call=%s is handed over without its latest checkpoint", sid)
            if stream is not None:
                stream.close()

        self.start(sid, commit())

    async def _redirect(self, sid: str, decision: Decision) -> bool:
        if sandbox.is_test(sid):
            return False
        return await self._rest.redirect(sid, twiml.render(self._account, decision))

    async def _offer_if_owner(self, ticket: Ticket, report: Report) -> None:
        """Offers the next stream, but only if the call is certainly still this node's.

        If another node had the call, the offer would cut a working stream.
        """
        await self._ownership.commit()
        owner = await self._owner(ticket, stream_must_be_latest=True)
        if owner is _Owner.ANOTHER_NODE:
            report(events.Superseded())
        elif owner is _Owner.THIS_NODE:
            is_offered = await self.offer_next_stream(ticket)
            report(events.ResumeAsked() if is_offered else events.HungUp())

    async def _is_in_checkpoint(self, sid: str, run: int) -> bool:
        """Returns whether the stored checkpoint has this tool run as a write that was sent."""
        try:
            state = await self._ownership.read(sid)
        except UnreachableError:
            return False
        runs = state.checkpoint.dialogue.runs if state and state.checkpoint else ()
        return any(each.number == run and each.key for each in runs)

    def _may_have_moved(self, sid: str, stream: int) -> bool:
        return self._fence.is_fenced(sid) or self._peers.stream_of(sid) > stream

    async def _owner(self, ticket: Ticket, stream_must_be_latest: bool = False) -> _Owner:
        sid, asked_at = ticket.identity.sid, time.monotonic()
        try:
            state = await self._ownership.read(sid)
        except UnreachableError:
            return _Owner.UNKNOWN
        # An answer that comes this late has waited through a freeze of this node, so it is stale.
        if state is None or time.monotonic() > asked_at + 4 * DEADLINE_SECONDS:
            return _Owner.UNKNOWN
        if state.stream > ticket.stream and state.node_id != self._ownership.node_id:
            return _Owner.ANOTHER_NODE
        if state.claimed or self._peers.stream_of(sid) > max(state.stream, ticket.stream):
            return _Owner.CHANGING
        if stream_must_be_latest and not (
            state.stream == ticket.stream >= self._peers.own_announcement().stream_of(sid)
        ):
            return _Owner.UNKNOWN
        return _Owner.THIS_NODE
