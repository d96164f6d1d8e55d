"""The calls on this node, and the answer to each thing that Twilio asks about them."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

import aiohttp

from bridge import causes
from bridge.agents.cache import AgentCache
from bridge.call import events
from bridge.call.checkpoint import Checkpoint
from bridge.call.commands import Finish
from bridge.call.profile import Identity, Profile
from bridge.ownership.fence import Fence
from bridge.ownership.peers import Announcement, Peers
from bridge.ownership.state import CallUpdate, SharedState
from bridge.ownership.store import OwnershipStore, UnreachableError
from bridge.realtime.pool import Pool
from bridge.records import Activity, CallRecord, MomentKind, MomentRecord, Outcome, Record
from bridge.runtime import conditions
from bridge.runtime.call_control import CallControl
from bridge.runtime.call_runner import CallRunner, NodeServices
from bridge.twilio import messages, tokens, twiml
from bridge.twilio.account import Account
from bridge.twilio.rest import Rest
from bridge.twilio.stream import Stream
from bridge.twilio.tokens import Ticket

MOST_RESUMES = 20
MOST_FAILED_OFFERS = 4
ENDINGS_KEPT = 5000
# An older call that Postgres does not know may have begun on a node that could not write it.
NEW_CALL_SECONDS = 15.0


class Mode(Enum):
    STARTING = auto()  # it has no agents yet, so it cannot tell which calls are ours
    SERVING = auto()
    DRAINING = auto()  # leaving, and another node may be ready for whatever comes
    HANDING_OVER = auto()
    CLOSING = auto()  # leaving, with no other node ready
    CLOSED = auto()  # and its time is up


class _Ending(NamedTuple):
    finish: Finish
    language: str


class Router:
    def __init__(
        self,
        node_id: str,
        account: Account,
        pool: Pool,
        http: aiohttp.ClientSession,
        agent_cache: AgentCache,
        record: Callable[[Record], None],
        most_calls: int,
    ) -> None:
        self.account = account
        self.mode = Mode.SERVING
        self.runners: dict[str, CallRunner] = {}
        self.ownership = OwnershipStore(node_id)
        self.peers = Peers(self._announcement)
        self.fence = Fence(self.runners, record)
        self.control = CallControl(
            account, Rest(http, account), self.ownership, self.peers, self.fence, self._take_back
        )
        self.bad_messages = 0
        self.signed_at: float | None = None  # the latest webhook with a good signature
        self.badly_signed_at: deque[float] = deque(maxlen=conditions.BAD_SIGNATURES_KEPT)
        self.still_sent_streams = False
        self.last_departure_at = 0.0  # of a caller who is still on the phone
        self._agent_cache = agent_cache
        self._most_calls = most_calls
        self._endings: OrderedDict[str, _Ending] = OrderedDict()
        self._arriving: dict[str, int] = {}
        self._taken_back: set[str] = set()
        self._node = NodeServices(
            node_id, pool, http, self.control, self.fence.record, self._departed
        )

    def in_progress(self) -> list[CallRunner]:
        return [runner for runner in self.runners.values() if runner.call.in_progress]

    def carried(self) -> list[CallRunner]:
        """Leaves out calls that were only answered here: their streams may be on other nodes."""
        return [runner for runner in self.in_progress() if runner.stream_number]

    def conditions(self) -> list[conditions.Condition]:
        bad_signature = conditions.Kind.BAD_SIGNATURE
        return [
            *conditions.of_providers(self._node.pool, self._agent_cache.agents()),
            *conditions.of_sessions(self.carried()),
            *(conditions.Condition(bad_signature, at) for at in self.badly_signed_at),
        ]

    # Webhooks

    def answer(self, identity: Identity) -> str:
        """Returns the TwiML for a new call. If Twilio asks twice, it gets the same answer."""
        if self.mode is Mode.STARTING:  # the stream may go to a node that knows the agent
            return twiml.stream(self.account, Ticket(identity, 1))
        known = identity.sid in self.runners or identity.sid in self._endings
        if not known and (profile := self._accept(identity)):
            self._open(identity, profile).tick()
        if runner := self.runners.get(identity.sid):
            return twiml.stream(self.account, Ticket(runner.identity, 1))
        return self._ending(identity)

    async def resume(self, identity: Identity, ended: int | None) -> str:
        """Returns the TwiML for a caller who is still there after stream `ended` has closed."""
        sid = identity.sid
        state = await self._state_unless_ours(sid, ended)
        runner = self.runners.get(sid)
        if finish := self._finish_of(sid, state) or self._unwritten_finish(sid, state):
            return self._ending(identity, finish)
        known = _latest_stream(runner, state)
        ended = max(known, 1) if ended is None else ended
        ticket = Ticket(runner.identity if runner else identity, ended + 1)
        if ended < known:  # a late request, which must not end a call that has gone on
            return twiml.stream(self.account, ticket)
        if cause := self._reason_to_refuse(ticket, known if runner or state else ended, state):
            if runner := self._take_over(ticket, state):
                runner.refuse_stream(ticket.stream, cause)
            return self._ending(identity)
        if runner:
            runner.tell(events.ResumeAsked())
        return twiml.stream(self.account, ticket)

    def after_transfer(self, identity: Identity, dial_status: str) -> str:
        """Records how a transfer went. Any node may be asked, and asked twice."""
        sid, kind = identity.sid, MomentKind.TRANSFER
        self._node.record(MomentRecord(f"{sid}/{kind}", time.time(), sid, kind, dial_status, None))
        return twiml.after_transfer(dial_status, self._language(identity))

    def stream_failed(self, sid: str, number: int | None, stream_sid: str) -> None:
        runner = self.runners.get(sid)
        if number is None and runner and runner.stream_sid in ("", stream_sid):
            number = max(runner.stream_number, 1)
        if number is not None:
            self._pass_on(CallUpdate(sid, failed_stream=number))

    def hung_up(self, sid: str) -> None:
        self._pass_on(CallUpdate(sid, hung_up=True))

    def hear(self, news: CallUpdate) -> None:
        """Tells a call on this node what a webhook, Postgres or another node has reported."""
        if runner := self.runners.get(news.sid):
            if news.stream > runner.stream_number:
                self._give_up_to_another_node(runner)
            if news.failed_stream and news.failed_stream >= runner.stream_number:
                runner.tell(events.StreamFailed(news.failed_stream))
            if news.hung_up:
                runner.tell(events.HungUp())
            if news.order:
                runner.tell(news.order)

    # Other nodes

    def hear_peer(self, announcement: Announcement) -> None:
        for sid in announcement.carried.keys() & self.runners.keys():
            self.hear(CallUpdate(sid, announcement.carried[sid]))

    def _announcement(self) -> Announcement:
        unsettled = self.control.unsettled
        carried = {
            sid: runner.stream_number
            for sid, runner in self.runners.items()
            if runner.stream_number != unsettled.get(sid, 0)
        }
        ready, ended = self.mode is Mode.SERVING, self.ownership.unwritten_endings()
        has_room = ready and not self._is_full()
        return Announcement(self.ownership.node_id, ready, carried, self._arriving, ended, has_room)

    def _give_up_to_another_node(self, runner: CallRunner) -> None:
        sid = runner.identity.sid
        self.control.unsettled[sid] = runner.stream_number  # that node may not have written yet
        runner.tell(events.Superseded())
        self.fence.discard(sid)

    # Streams

    async def admit(self, start: messages.Start, stream: Stream) -> CallRunner | None:
        """Gives the stream to its call, if its token is good and has not been used."""
        ticket = tokens.redeem(start.token, start.call_sid)
        if ticket is None or self.mode is Mode.STARTING:
            return None
        sid = start.call_sid
        self._arriving[sid] = ticket.stream
        try:
            state = await self._state_unless_ours(sid, ticket.stream - 1, ticket.stream > 1)
        finally:
            self._arriving.pop(sid, None)
        runner = self.runners.get(sid)
        used = _latest_stream(runner, state)
        if self._finish_of(sid, state) or ticket.stream <= used:
            return None
        if state is None and self._is_new(ticket) and not self._takes_first_stream(ticket):
            return None
        if runner := self._take_over(ticket, state):
            runner.take_stream(stream, ticket.stream)
            self.still_sent_streams |= self.mode is Mode.HANDING_OVER
        return runner

    def _is_new(self, ticket: Ticket) -> bool:
        """Whether no stream has yet carried this call, of which Postgres has told nothing."""
        identity, runner = ticket.identity, self.runners.get(ticket.identity.sid)
        if (runner and runner.stream_number) or self.peers.stream_of(identity.sid):
            return False
        return ticket.stream == 1 or time.time() < identity.started_at + NEW_CALL_SECONDS

    def _takes_first_stream(self, ticket: Ticket) -> bool:
        """Decides whether a new call may begin here. Another node may have answered it unchecked.

        A full node only refuses the stream while another has room. Twilio then asks for the next
        one, which the balancer may send there. When the offers run out, the caller is turned away.
        """
        identity, profile = ticket.identity, self._agent_cache.find(ticket.identity.called)
        if identity.sid not in self.runners and profile and _diverts(profile):
            self._turn_away(identity, causes.DIVERTED, Outcome.TRANSFERRED, ticket.stream)
            return False
        if not self._is_full():
            return True
        if ticket.stream >= MOST_FAILED_OFFERS or not self._another_could_take_a_call():
            self._turn_away(identity, causes.NODE_FULL, stream=ticket.stream)
        return False

    def _is_full(self) -> bool:
        return len(self.carried()) >= self._most_calls

    def _another_could_take_a_call(self) -> bool:
        # Without Postgres, that node could not tell a new call from one that has lost its context.
        return self.peers.any_has_room() and self.ownership.is_well

    def _take_back(self, sid: str, stream: Stream) -> bool:
        """Goes on with a call on the stream that was to be handed over. Each try costs the caller
        a pause, so a call is taken back only once."""
        runner = self.runners.get(sid)
        if runner is None or not runner.call.in_progress or runner.stream_sid != stream.sid:
            return False
        if sid in self._taken_back:
            return False
        self._taken_back.add(sid)
        runner.take_stream(stream, runner.stream_number)
        return True

    def _accept(self, identity: Identity) -> Profile | None:
        profile = self._agent_cache.find(identity.called)
        if profile is None:
            self._turn_away(identity, causes.NO_AGENT)
        elif _diverts(profile):
            self._turn_away(identity, causes.DIVERTED, Outcome.TRANSFERRED)
        elif self.mode in (Mode.CLOSING, Mode.CLOSED):
            self._turn_away(identity, causes.SHUTDOWN)
        elif self._is_full() and not self._another_could_take_a_call():
            self._turn_away(identity, causes.NODE_FULL)
        return None if identity.sid in self._endings else profile

    def _reason_to_refuse(
        self, ticket: Ticket, last_started: int, state: SharedState | None
    ) -> str:
        if self.mode is Mode.CLOSED:
            return causes.SHUTDOWN
        if ticket.stream - last_started > MOST_FAILED_OFFERS:
            return causes.NO_STREAM
        if ticket.stream > MOST_RESUMES + 1:
            return causes.TOO_MANY_RESUMES
        # A call that has begun has its own profile, whatever has become of its agent.
        if state or ticket.identity.sid in self.runners or self.mode is Mode.STARTING:
            return ""
        return "" if self._agent_cache.find(ticket.identity.called) else causes.NO_AGENT

    async def _state_unless_ours(
        self, sid: str, stream: int | None, patient: bool = False
    ) -> SharedState | None:
        """Reads the call's shared state, unless this node carried that stream or ended the call.

        While Postgres is away or only just back, a call that has been offered a stream before is
        taken to have begun, because a second greeting is worse than a needless apology.
        """
        runner = self.runners.get(sid)
        if sid in self._endings or (runner and runner.stream_number == stream):
            return None
        with suppress(UnreachableError):
            state = await self.ownership.read(sid, patient)
            if state or not self.ownership.may_be_behind:
                return state
        carried = runner and runner.stream_number
        return SharedState(sid, stream, time.time()) if stream and not carried else None

    def _finish_of(self, sid: str, state: SharedState | None) -> Finish | None:
        runner = self.runners.get(sid)
        hung_up = Finish() if runner and runner.call.hung_up else None
        if ending := self._endings.get(sid):
            return ending.finish
        return hung_up or (state.finish if state else None)

    def _unwritten_finish(self, sid: str, state: SharedState | None) -> Finish | None:
        """Returns the ending that this node chose, if Postgres lacks it and the call has not moved.

        A node that has been frozen keeps no ending in `_endings`. Without this, a slow Postgres
        would make it resume a call that it has just ended or transferred.
        """
        ours = self.ownership.unwritten(sid)
        latest = max(_latest_stream(self.runners.get(sid), state), self.peers.stream_of(sid))
        return ours.finish if ours and ours.stream >= latest else None

    def _take_over(self, ticket: Ticket, state: SharedState | None) -> CallRunner | None:
        """Returns the call's line, built from its checkpoint if another node has had it since."""
        identity, runner = ticket.identity, self.runners.get(ticket.identity.sid)
        if runner and (state is None or state.stream <= runner.stream_number):
            return runner
        if runner:
            self._give_up_to_another_node(runner)
        profile = (state and state.profile) or self._agent_cache.find(identity.called)
        if profile is None:
            self._turn_away(identity, causes.NO_AGENT, stream=ticket.stream)
            return None
        runner = self._open(identity, profile)
        if state is not None:
            runner.restore(state.checkpoint or Checkpoint(), state.stream, state.seen_at)
        return runner

    def _open(self, identity: Identity, profile: Profile) -> CallRunner:
        prompts = self._agent_cache.prompts(profile)
        self.runners[identity.sid] = CallRunner(identity, profile, prompts, self._node)
        return self.runners[identity.sid]

    def _pass_on(self, news: CallUpdate) -> None:
        self.hear(news)
        self.ownership.tell(news)

    def _language(self, identity: Identity) -> str:
        if ending := self._endings.get(identity.sid):
            return ending.language
        profile = self._agent_cache.find(identity.called)
        return profile.language if profile else ""

    def _ending(self, identity: Identity, finish: Finish | None = None) -> str:
        finish = finish or self._finish_of(identity.sid, None) or Finish(caller_told=False)
        return twiml.ending(self.account, identity, finish, self._language(identity))

    def _turn_away(
        self, identity: Identity, cause: str, outcome: Outcome = Outcome.LOST, stream: int = 0
    ) -> None:
        profile, now = self._agent_cache.find(identity.called), time.time()
        record = CallRecord(
            id=identity.sid,
            as_of=now,
            node_id=self._node.node_id,
            agent_name=profile.name if profile else "",
            caller=identity.caller,
            called=identity.called,
            started_at=identity.started_at,
            ended_at=now,
            activity=Activity.ENDED,
            outcome=outcome,
            cause=cause,
            stream=stream,
        )
        if runner := self.runners.get(identity.sid):
            runner.tell(events.Superseded())
        self._node.record(record)
        finish = Finish(profile.transfer_number if profile else "", outcome is not Outcome.LOST)
        self._remember(identity.sid, _Ending(finish, profile.language if profile else ""))
        if stream:
            self.ownership.put(SharedState(identity.sid, stream, now, finish=finish))

    def _departed(self, runner: CallRunner, finish: Finish | None) -> None:
        self.runners.pop(runner.identity.sid, None)
        # If the call has moved unnoticed, this node must not end it when Twilio next asks here.
        if finish is not None and not self.fence.doubts(runner.identity.sid):
            self._remember(runner.identity.sid, _Ending(finish, runner.profile.language))
        if not runner.call.hung_up:
            self.last_departure_at = time.monotonic()

    def _remember(self, sid: str, ending: _Ending) -> None:
        self._endings[sid] = ending
        if len(self._endings) > ENDINGS_KEPT:
            self._endings.popitem(last=False)


def _diverts(profile: Profile) -> bool:
    return profile.diverts_calls and bool(profile.transfer_number)


def _latest_stream(runner: CallRunner | None, state: SharedState | None) -> int:
    """The number of the last stream that is known to have started, here or elsewhere."""
    return max(runner.stream_number if runner else 0, state.stream if state else 0)
