"""Rescues the calls of a node that has frozen or vanished, when Twilio has not noticed.

Every ready node watches the others' calls. One whose owner has stopped vouching for it in Postgres,
and that no node announces through Redis, is first claimed. The claim picks one rescuer, shows that
Postgres takes writes, and stops an owner that wakes from sending tool requests. If the owner is
still silent a second later, Twilio is given TwiML for a new stream.

The call stays the owner's until that stream starts, so a rescue that fails changes nothing.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from django.db import Error

from bridge.call.profile import Identity
from bridge.ownership import leases
from bridge.ownership.leases import Lease
from bridge.ownership.peers import Peers
from bridge.ownership.staleness import Staleness
from bridge.ownership.state import CLAIM_SECONDS, CallUpdate
from bridge.runtime.call_control import CallControl
from bridge.twilio.rest import CALL_SECONDS, RestError
from bridge.twilio.tokens import Ticket
from common.db import QueryThreads

logger = logging.getLogger(__name__)

SCAN_SECONDS = 0.5
# An owner vouches for its calls each second. How long it has to miss that depends on what else
# speaks against it: nothing, its silence in Redis too, or Twilio's report of a broken stream.
SILENT_SECONDS, SILENT_IN_BOTH_SECONDS, SILENT_AFTER_ERROR_SECONDS = 5.0, 2.5, 2.0
CONFIRM_SECONDS = 1.0
RETRY_SECONDS = 1.5  # after Twilio's API has failed, perhaps because it has too many requests
# No caller waits longer in silence, so older rows are only left over.
HOPELESS_SECONDS = 120.0
# Twilio answers 429 to an account that has too many requests open.
MOST_REQUESTS = 50


@dataclass
class _Claim:
    ticket: Ticket
    lease: Lease
    made_at: float
    offer_at: float  # infinite while a request is on its way, and once one has succeeded

    @property
    def has_time_for_a_request(self) -> bool:
        return time.monotonic() + CALL_SECONDS < self.made_at + CLAIM_SECONDS


class Rescuer:
    """Watches for calls that no node answers for, and gives each a new stream.

    `recorded_as_over` is a blocking query. It picks out the calls whose endings reached their
    records but not the shared state, as when a node has stopped while Postgres was away.
    """

    def __init__(
        self,
        node_id: str,
        control: CallControl,
        peers: Peers,
        recorded_as_over: Callable[[Collection[str]], Collection[str]],
    ) -> None:
        self._recorded_as_over = recorded_as_over
        self._node_id = node_id
        self._errands = control
        self._peers = peers
        self._staleness = Staleness()
        self._claims: dict[str, _Claim] = {}
        self._requests = asyncio.Semaphore(MOST_REQUESTS)
        self._thread = QueryThreads("rescuer")

    async def run(self, is_ready: Callable[[], bool]) -> None:
        while True:
            try:
                if is_ready():
                    await self._scan()
            except Error:
                self._staleness.read_failed()
            await asyncio.sleep(SCAN_SECONDS)

    async def _scan(self) -> None:
        began_at = time.monotonic()
        silent = await self._silent_calls()
        self._claims = {
            sid: claim
            for sid, claim in self._claims.items()
            if silent.get(sid) == claim.lease and claim.has_time_for_a_request
        }
        for sid, claim in self._claims.items():
            if began_at >= claim.offer_at:
                claim.offer_at = math.inf
                self._errands.start(sid, self._offer(claim))
        if unclaimed := {sid: lease for sid, lease in silent.items() if sid not in self._claims}:
            for state in await self._thread.run(partial(leases.claim, unclaimed)):
                if state.checkpoint and (call := state.checkpoint.call):
                    identity = Identity(state.sid, call.caller, call.called, call.started_at)
                    ticket, now = Ticket(identity, state.stream), time.monotonic()
                    lease = silent[state.sid]
                    self._claims[state.sid] = _Claim(ticket, lease, now, now + CONFIRM_SECONDS)

    async def _silent_calls(self) -> dict[str, Lease]:
        now = time.time()
        read = partial(leases.read, self._node_id, now - HOPELESS_SECONDS, now)
        current = await self._thread.run(read)
        seconds = self._staleness.observe(current, time.monotonic())
        own = self._peers.own_announcement()
        silent = {
            sid: lease
            for sid, lease in current.items()
            if seconds[sid] >= self._patience_seconds(lease)
            and max(own.stream_of(sid), self._peers.stream_of(sid)) < lease.stream
        }
        if silent:
            for sid in await self._thread.run(partial(self._recorded_as_over, set(silent))):
                del silent[sid]
        return silent

    def _patience_seconds(self, lease: Lease) -> float:
        if lease.stream_failed:
            return SILENT_AFTER_ERROR_SECONDS
        return SILENT_IN_BOTH_SECONDS if self._peers.would_hear(lease.node_id) else SILENT_SECONDS

    async def _offer(self, claim: _Claim) -> None:
        sid = claim.ticket.identity.sid
        async with self._requests:
            # This node may itself have been frozen since, and the call be on a working stream.
            if self._claims.get(sid) is not claim or not claim.has_time_for_a_request:
                return
            logger.warning("call=%s is being rescued, because its node has gone silent", sid)
            try:
                if not await self._errands.offer_next_stream(claim.ticket):
                    self._errands.ownership.tell(CallUpdate(sid, hung_up=True))
            except RestError:
                claim.offer_at = time.monotonic() + RETRY_SECONDS
                raise
