"""Rescues the calls of a node that has frozen or vanished, when Twilio has not noticed.

Every ready node watches the calls of all nodes. When a call's lease in Postgres has gone stale, and
no node announces the call through Redis, a rescuer first claims it. The claim picks one rescuer,
proves that Postgres takes writes, and stops an owner that wakes from sending tool requests. If the
owner is still silent a second later, the rescuer has Twilio start a new stream.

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
from bridge.ownership.store import OwnershipStore
from bridge.runtime.call_control import CallControl
from bridge.runtime.decisions import Ticket
from bridge.twilio.rest import CALL_SECONDS, RestError
from common.db import QueryThreads

logger = logging.getLogger(__name__)

SCAN_SECONDS = 0.5
# An owner renews its leases each second. How long a lease may be stale before the call is claimed
# depends on what other evidence there is.
SILENT_SECONDS = 5.0  # The stale lease is the only evidence.
SILENT_IN_BOTH_SECONDS = 2.5  # The owner has also stopped announcing itself through Redis.
SILENT_AFTER_ERROR_SECONDS = 2.0  # Twilio has reported that the stream is broken.
CONFIRM_SECONDS = 1.0  # From the claim to the offer of a stream.
RETRY_SECONDS = 1.5  # After Twilio's API has failed, perhaps because it has too many requests.
# No caller waits this long in silence, so a lease that is any older is only a leftover.
MAX_LEASE_AGE_SECONDS = 120.0
# Twilio answers 429 to an account that has too many requests open.
MAX_REQUESTS = 50

# A blocking query that returns those of the given calls whose records show that they have ended.
RecordedAsOver = Callable[[Collection[str]], Collection[str]]


@dataclass
class _Claim:
    ticket: Ticket
    lease: Lease
    made_at: float
    offer_at: float  # Infinite while a request is on its way, and once one has succeeded.

    @property
    def has_time_for_a_request(self) -> bool:
        return time.monotonic() + CALL_SECONDS < self.made_at + CLAIM_SECONDS


class Rescuer:
    """Watches for calls whose owners have gone silent, and gives each a new stream.

    It needs `recorded_as_over` because an ending can reach a call's records but not the shared
    state, as when a node has stopped while Postgres was away.
    """

    def __init__(
        self,
        ownership: OwnershipStore,
        control: CallControl,
        peers: Peers,
        recorded_as_over: RecordedAsOver,
    ) -> None:
        self._recorded_as_over = recorded_as_over
        self._ownership = ownership
        self._control = control
        self._peers = peers
        self._staleness = Staleness()
        self._claims: dict[str, _Claim] = {}
        self._requests = asyncio.Semaphore(MAX_REQUESTS)
        self._thread = QueryThreads("rescuer", keep_connections=True)

    async def run(self, is_ready: Callable[[], bool]) -> None:
        while True:
            try:
                if is_ready():
                    await self._scan()
            except Error:
                self._staleness.read_failed()
            await asyncio.sleep(SCAN_SECONDS)

    async def _scan(self) -> None:
        """Drops the claims that are void, acts on those that are due, and makes new ones."""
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
                self._control.start(sid, self._offer(claim))
        if unclaimed := {sid: lease for sid, lease in silent.items() if sid not in self._claims}:
            for state in await self._thread.run(partial(leases.claim, unclaimed)):
                if state.checkpoint and (call := state.checkpoint.call):
                    identity = Identity(state.sid, call.caller, call.called, call.started_at)
                    ticket, now = Ticket(identity, state.stream), time.monotonic()
                    lease = silent[state.sid]
                    self._claims[state.sid] = _Claim(ticket, lease, now, now + CONFIRM_SECONDS)

    async def _silent_calls(self) -> dict[str, Lease]:
        """Returns the stale leases of the calls that no node announces and that have not ended."""
        now = time.time()
        read = partial(leases.read, self._ownership.node_id, now - MAX_LEASE_AGE_SECONDS, now)
        current = await self._thread.run(read)
        seconds = self._staleness.observe(current, time.monotonic())
        stale = {
            sid: lease
            for sid, lease in current.items()
            if seconds[sid] >= self._timeout_seconds(lease)
        }
        if not stale:
            return {}
        own = self._peers.own_announcement()
        silent = {
            sid: lease
            for sid, lease in stale.items()
            if max(own.stream_of(sid), self._peers.stream_of(sid)) < lease.stream
        }
        if silent:
            for sid in await self._thread.run(partial(self._recorded_as_over, set(silent))):
                del silent[sid]
        return silent

    def _timeout_seconds(self, lease: Lease) -> float:
        if lease.stream_failed:
            return SILENT_AFTER_ERROR_SECONDS
        is_expected = self._peers.expects_announcements_from(lease.node_id)
        return SILENT_IN_BOTH_SECONDS if is_expected else SILENT_SECONDS

    async def _offer(self, claim: _Claim) -> None:
        sid = claim.ticket.identity.sid
        async with self._requests:
            # If this node has itself been frozen since, the call may be on a working stream by now.
            if self._claims.get(sid) is not claim or not claim.has_time_for_a_request:
                return
            logger.warning("call=%s is being rescued, because its node has gone silent", sid)
            try:
                if not await self._control.offer_next_stream(claim.ticket):
                    self._ownership.put_update(CallUpdate(sid, hung_up=True))
            except RestError:
                claim.offer_at = time.monotonic() + RETRY_SECONDS
                raise
