"""Finds the call that a reconnecting client continues, by the client's own id for that call."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from django.db import Error

from bridge import causes
from bridge.call.checkpoint import SavedDialogue
from bridge.gateway.address import Address
from bridge.gateway.core.conversation import SavedCall
from bridge.gateway.keys import Grant
from bridge.gateway.runner import GatewayRunner
from bridge.records import CallRecord
from common.db import QueryThreads

# For this long after a call has ended, a new socket with its id continues it. The shorter time
# applies after a normal close, because a client that only renews its session reconnects at once.
RECONNECT_SECONDS, RENEWAL_SECONDS = 30.0, 5.0
# When a client reconnects, its old socket counts as abandoned unless it answers a ping this soon.
ABANDONED_SECONDS = 1.0
LOOKUP_SECONDS = 0.5  # The wait for Postgres to say which calls have had an id.
CHECK_SECONDS = 0.05
MOST_ENDED = 1000

# Given an agent and a client's call id, finds the two newest calls with that id.
FindCall = Callable[[str, str], list[CallRecord]]


class _CallKey(NamedTuple):
    """Two sockets belong to one call only if all of these fields are equal."""

    agent: str
    call_id: str
    caller: str
    key_id: str


class Reconnects:
    """Matches a new socket with the call that it continues.

    It keeps the conversations of the calls that have just ended on this node, because Postgres has
    only their records.
    """

    def __init__(self, runners: Mapping[str, GatewayRunner], find_call: FindCall) -> None:
        self._runners = runners
        self._find_call = find_call
        self._thread = QueryThreads("gateway", keep_connections=True)
        self._ended: dict[_CallKey, SavedCall] = {}  # oldest first

    async def find(self, address: Address, grant: Grant) -> SavedCall | None:
        """Returns the call that this socket continues, if there is one.

        Some clients give every call the same id. So unless the caller is known too, an id counts
        only while Postgres confirms that no other call has had it.
        """
        call_key = _CallKey(grant.profile.name, address.call_id, address.caller, grant.key_id)
        if not address.call_id:
            return None
        stored = await self._find_stored(call_key)
        knows_caller = address.knows_caller
        if not knows_caller and (stored is None or len(self._sids_of(call_key, stored)) > 1):
            return None
        for old in self._runners_of(call_key):
            if await _is_alive(old):
                return None  # Both are in use, so they are two calls with one id.
            old.on_client_closed(is_normal=False)
        earlier = self._newest(call_key, stored or [])
        if earlier is None or not _may_go_on(earlier.call):
            return None
        if knows_caller:
            return earlier
        # This could be the second caller under an id that never changes, so it gets no words. A
        # client that closes only to renew its session replays the history itself.
        if earlier.call.cause == causes.CLIENT_CLOSED:
            return SavedCall(earlier.call, SavedDialogue(begun=False))
        return SavedCall(earlier.call)

    def remember(self, runner: GatewayRunner) -> None:
        if runner.call_id:
            self._ended.pop(call_key := _call_key_of(runner), None)
            self._ended[call_key] = runner.save()
            if len(self._ended) > MOST_ENDED:
                del self._ended[next(iter(self._ended))]

    def forget_old(self) -> None:
        self._ended = {key: each for key, each in self._ended.items() if _may_go_on(each.call)}

    async def _find_stored(self, call_key: _CallKey) -> list[CallRecord] | None:
        """Returns the newest calls with this id on any node, or None if Postgres does not say."""
        with suppress(TimeoutError, Error):
            async with asyncio.timeout(LOOKUP_SECONDS):
                return await self._thread.run(
                    partial(self._find_call, call_key.agent, call_key.call_id)
                )
        return None

    def _runners_of(self, call_key: _CallKey) -> list[GatewayRunner]:
        return [runner for runner in self._runners.values() if _call_key_of(runner) == call_key]

    def _sids_of(self, call_key: _CallKey, stored: list[CallRecord]) -> set[str]:
        """Returns the calls that have had this id. This node's own may not be stored yet."""
        ended = [self._ended[call_key].call] if call_key in self._ended else []
        live = {runner.sid for runner in self._runners_of(call_key)}
        return live | {call.id for call in (*stored, *ended)}

    def _newest(self, call_key: _CallKey, stored: list[CallRecord]) -> SavedCall | None:
        """Returns this caller's latest call, with its context if its last socket was here."""
        here = self._ended.get(call_key)
        callers = (call for call in stored if call.caller == call_key.caller)
        call = next((call for call in callers if call.id not in self._runners), None)
        if call is None or here is None:
            return SavedCall(call) if call else here
        if call.id == here.call.id:
            return SavedCall(call) if call.stream > here.call.stream else here
        return SavedCall(call) if call.started_at > here.call.started_at else here


def _call_key_of(runner: GatewayRunner) -> _CallKey:
    return _CallKey(runner.profile.name, runner.call_id, runner.caller, runner.grant.key_id)


async def _is_alive(runner: GatewayRunner) -> bool:
    asked_at = time.monotonic()
    runner.ping()
    while not runner.is_over and time.monotonic() < asked_at + ABANDONED_SECONDS:
        await asyncio.sleep(CHECK_SECONDS)
        if runner.alive_at >= asked_at and not runner.is_over:
            return True
    return False


def _may_go_on(call: CallRecord) -> bool:
    if call.cause == causes.CALL_TOO_LONG:
        return False
    seconds = RENEWAL_SECONDS if call.cause == causes.CLIENT_CLOSED else RECONNECT_SECONDS
    return call.ended_at is None or time.time() < call.ended_at + seconds
