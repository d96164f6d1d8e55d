"""Decides whether a node takes a new call, and whether a call may have another stream.

Each `reason_to_…` method returns a cause from `bridge.causes`, or an empty string for none.
"""

import time
from enum import Enum, auto

from bridge import causes
from bridge.agents.cache import AgentCache
from bridge.call.profile import Profile
from bridge.ownership.peers import Peers
from bridge.ownership.state import SharedState
from bridge.ownership.store import OwnershipStore
from bridge.runtime.call_table import CallTable
from bridge.runtime.decisions import Ticket
from bridge.testcalls import sandbox

MAX_RESUMES = 20
# A caller is turned away after this many streams in a row have been offered and have not started.
MAX_FAILED_OFFERS = 4
# A call that Postgres does not know counts as new for this long. An older call may have begun on a
# node that could not write to Postgres.
NEW_CALL_SECONDS = 15.0


class Mode(Enum):
    """Where a node is in its life. In the last four it is leaving."""

    STARTING = auto()  # It has no agents yet, so it cannot tell which calls are ours.
    SERVING = auto()
    DRAINING = auto()  # Its calls may finish, and another node may be ready for new ones.
    CLOSING = auto()  # Its calls may finish, but no other node is ready for new ones.
    HANDING_OVER = auto()  # The drain time is up, and another node is ready.
    CLOSED = auto()  # The drain time is up, and no other node is known to be ready.


class Admission:
    """Owns the node's mode, and applies the limits on calls and on streams."""

    def __init__(
        self,
        calls: CallTable,
        agent_cache: AgentCache,
        ownership: OwnershipStore,
        peers: Peers,
        max_calls: int,
    ) -> None:
        self.mode = Mode.STARTING
        # Whether the balancer has sent a stream here while the node was handing its calls over.
        self.got_stream_in_handover = False
        self._calls = calls
        self._agent_cache = agent_cache
        self._ownership = ownership
        self._peers = peers
        self._max_calls = max_calls

    @property
    def is_full(self) -> bool:
        """Whether every place is taken. A test call takes none, so it turns no caller away."""
        real = [runner for runner in self._calls.carried() if not sandbox.is_test(runner.sid)]
        return len(real) >= self._max_calls

    def start_serving(self) -> None:
        self.mode = Mode.SERVING

    def stop_serving(self) -> None:
        self.mode = Mode.DRAINING

    def follow_drain(self, time_is_up: bool, successor_is_ready: bool | None) -> None:
        """Chooses a leaving node's mode. `successor_is_ready` is None when that is not known."""
        if time_is_up:
            self.mode = Mode.HANDING_OVER if successor_is_ready else Mode.CLOSED
        else:
            self.mode = Mode.CLOSING if successor_is_ready is False else Mode.DRAINING

    def note_stream_taken(self) -> None:
        self.got_stream_in_handover |= self.mode is Mode.HANDING_OVER

    def reason_to_refuse_call(self, profile: Profile | None) -> str:
        """Judges a new call when its webhook arrives. `profile` is None if no agent answers it."""
        if profile is None:
            return causes.NO_AGENT
        if _diverts(profile):
            return causes.DIVERTED
        if self.mode in (Mode.CLOSING, Mode.CLOSED):
            return causes.SHUTDOWN
        return causes.NODE_FULL if self.is_full and not self._peer_has_room() else ""

    def is_new_call(self, ticket: Ticket) -> bool:
        """Returns whether a call that Postgres does not know has yet to have a stream anywhere."""
        identity = ticket.identity
        if self._calls.latest_stream(identity.sid) or self._peers.stream_of(identity.sid):
            return False
        return ticket.stream == 1 or time.time() < identity.started_at + NEW_CALL_SECONDS

    def reason_to_refuse_new_stream(self, ticket: Ticket) -> str:
        """Judges a new call again when its stream arrives, because another node answered it.

        A full node gives no reason while a peer has room. It only drops the stream, so that Twilio
        asks for another, which the balancer may send to that peer. When the offers run out, the
        caller is turned away.
        """
        profile = self._agent_cache.profile_for(ticket.identity)
        if ticket.identity.sid not in self._calls and profile and _diverts(profile):
            return causes.DIVERTED
        if self.is_full and (ticket.stream >= MAX_FAILED_OFFERS or not self._peer_has_room()):
            return causes.NODE_FULL
        return ""

    def reason_to_refuse_resume(self, ticket: Ticket, state: SharedState | None) -> str:
        """Judges the offer of the ticket's stream to a call whose last stream has ended."""
        sid = ticket.identity.sid
        is_known = state is not None or sid in self._calls
        last_started = self._calls.latest_stream(sid, state) if is_known else ticket.stream - 1
        if self.mode is Mode.CLOSED:
            return causes.SHUTDOWN
        if ticket.stream - last_started > MAX_FAILED_OFFERS:
            return causes.NO_STREAM
        if ticket.stream > MAX_RESUMES + 1:
            return causes.TOO_MANY_RESUMES
        # A call that has begun has its own profile, whatever has become of its agent.
        if is_known or self.mode is Mode.STARTING:
            return ""
        return "" if self._agent_cache.profile_for(ticket.identity) else causes.NO_AGENT

    def _peer_has_room(self) -> bool:
        # Without Postgres, a peer could not tell a new call from one that has lost its context.
        return self._peers.any_has_room() and self._ownership.is_healthy


def _diverts(profile: Profile) -> bool:
    return profile.diverts_calls and bool(profile.transfer_number)
