"""What a call needs from Postgres or Twilio's API. It runs in the background, with deadlines."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from enum import Enum, auto
from typing import Any

from bridge.call import events
from bridge.call.profile import Identity
from bridge.ownership.fence import Fence
from bridge.ownership.peers import Peers
from bridge.ownership.state import CLAIM_SECONDS, SharedState
from bridge.ownership.store import DEADLINE_SECONDS, OwnershipStore, UnreachableError
from bridge.twilio import twiml
from bridge.twilio.account import Account
from bridge.twilio.rest import Rest, RestError
from bridge.twilio.stream import Stream
from bridge.twilio.tokens import Ticket

logger = logging.getLogger(__name__)

HANDOVER_COMMIT_SECONDS = 2.5
RECHECK_SECONDS = 0.25

Tell = Callable[[events.CallEvent], None]


class _Owner(Enum):
    THIS_NODE = auto()
    ANOTHER_NODE = auto()
    CHANGING = auto()  # a rescuer has claimed the call, or its next stream is arriving somewhere
    UNKNOWN = auto()


class CallControl:
    def __init__(
        self,
        account: Account,
        rest: Rest,
        ownership: OwnershipStore,
        peers: Peers,
        fence: Fence,
        take_back: Callable[[str, Stream], bool],
    ) -> None:
        self.ownership = ownership
        self.running: set[asyncio.Task[None]] = set()
        # Maps a call to its stream that has ended while the caller may still be there. So that a
        # rescuer can step in, such a call is not announced, and its checkpoint is not deleted.
        self.unsettled: dict[str, int] = {}
        self._account = account
        self._rest = rest
        self._peers = peers
        self._fence = fence
        self._take_back = take_back

    async def may_send(self, ticket: Ticket, run: int) -> bool:
        """Whether a tool request that must not be repeated may go out.

        The checkpoint is committed first, so that whichever node has the call next knows of the
        request. A call goes on without Postgres, unless there is reason to think that it has moved.
        If it has moved only since that checkpoint, its new node takes the request as sent and will
        never send it, so this node still has to.
        """
        sid, give_up_at = ticket.identity.sid, time.monotonic() + CLAIM_SECONDS + 1
        while time.monotonic() < give_up_at:
            if not await self.ownership.commit() and not self._may_have_moved(sid, ticket.stream):
                return True
            owner = await self._owner(ticket)
            if owner is _Owner.ANOTHER_NODE:
                return await self._is_in_checkpoint(sid, run) and time.monotonic() < give_up_at
            if owner is _Owner.THIS_NODE or (
                owner is _Owner.UNKNOWN and not self._may_have_moved(sid, ticket.stream)
            ):
                return True
            await asyncio.sleep(RECHECK_SECONDS)
        return False

    def replace_stream(self, ticket: Ticket, stream: Stream | None, tell: Tell) -> None:
        self.unsettled[ticket.identity.sid] = ticket.stream
        self.start(ticket.identity.sid, self._offer_if_owner(ticket, tell), then_close=stream)

    def ask_twilio(self, ticket: Ticket, tell: Tell) -> None:
        async def ask() -> None:
            if await self._rest.is_over(ticket.identity.sid):
                tell(events.HungUp())
                return
            tell(events.StillThere())
            await self._offer_if_owner(ticket, tell)

        self.unsettled[ticket.identity.sid] = ticket.stream
        self.start(ticket.identity.sid, ask())

    async def offer_next_stream(self, ticket: Ticket) -> bool:
        """Has Twilio leave the ticket's stream for a new one. False if the call is over."""
        document = twiml.stream(self._account, Ticket(ticket.identity, ticket.stream + 1))
        return await self._rest.redirect(ticket.identity.sid, document)

    def finish(
        self, identity: Identity, language: str, state: SharedState, stream: Stream | None
    ) -> None:
        """Stores that a call has left this node, and then closes its stream.

        Once the stream closes, Twilio may ask any node what is next. If Postgres does not take the
        ending in time for them to read it, Twilio is told directly.
        """

        async def publish() -> None:
            if state.finish is None or await self.ownership.commit():
                return
            if not self._may_have_moved(state.sid, state.stream):
                await self._rest.redirect(
                    state.sid, twiml.ending(self._account, identity, state.finish, language)
                )

        may_go_on = self.unsettled.pop(state.sid, 0) == state.stream or self._fence.doubts(
            state.sid
        )
        if state.stream and (state.finish or not may_go_on):
            self.ownership.put(state)
        if stream is not None:
            self.start(state.sid, publish(), then_close=stream)

    def hand_over(self, sid: str, stream: Stream | None) -> None:
        """Closes the stream once the checkpoint is in Postgres. If Postgres has just stalled, the
        call stays here for now, because the next node could not read its context."""

        async def commit() -> None:
            if not await self.ownership.commit(HANDOVER_COMMIT_SECONDS):
                if stream is not None and self._take_back(sid, stream):
                    logger.warning("call=%s stays until Postgres takes its checkpoint", sid)
                    return
                logger.warning("call=%s is handed over without its latest checkpoint", sid)
            if stream is not None:
                stream.close()

        self.start(sid, commit())

    def start(
        self, sid: str, errand: Coroutine[Any, Any, None], then_close: Stream | None = None
    ) -> None:
        """Runs an errand in the background. A node that is leaving waits for it."""

        async def run() -> None:
            try:
                await errand
            except RestError as error:
                logger.warning("call=%s %s", sid, error)
            finally:
                if then_close is not None:
                    then_close.close()

        task = asyncio.create_task(run())
        self.running.add(task)
        task.add_done_callback(self.running.discard)

    async def _offer_if_owner(self, ticket: Ticket, tell: Tell) -> None:
        """Offers the next stream if the call is surely still this node's.

        If another node has the call, the offer would cut a working stream.
        """
        await self.ownership.commit()
        owner = await self._owner(ticket, stream_must_be_latest=True)
        if owner is _Owner.ANOTHER_NODE:
            tell(events.Superseded())
        elif owner is _Owner.THIS_NODE:
            tell(events.ResumeAsked() if await self.offer_next_stream(ticket) else events.HungUp())

    async def _is_in_checkpoint(self, sid: str, run: int) -> bool:
        try:
            state = await self.ownership.read(sid)
        except UnreachableError:
            return False
        runs = state.checkpoint.dialogue.runs if state and state.checkpoint else ()
        return any(each.number == run and each.key for each in runs)

    def _may_have_moved(self, sid: str, stream: int) -> bool:
        return self._fence.doubts(sid) or self._peers.stream_of(sid) > stream

    async def _owner(self, ticket: Ticket, stream_must_be_latest: bool = False) -> _Owner:
        sid, asked_at = ticket.identity.sid, time.monotonic()
        try:
            state = await self.ownership.read(sid)
        except UnreachableError:
            return _Owner.UNKNOWN
        # An answer that is this late has waited through a freeze of this node.
        if state is None or time.monotonic() > asked_at + 4 * DEADLINE_SECONDS:
            return _Owner.UNKNOWN
        if state.stream > ticket.stream and state.node_id != self.ownership.node_id:
            return _Owner.ANOTHER_NODE
        if state.claimed or self._peers.stream_of(sid) > max(state.stream, ticket.stream):
            return _Owner.CHANGING
        if stream_must_be_latest and not (
            state.stream == ticket.stream >= self._peers.own_announcement().stream_of(sid)
        ):
            return _Owner.UNKNOWN
        return _Owner.THIS_NODE
