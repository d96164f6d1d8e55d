import asyncio
import gc
from dataclasses import replace

import pytest

from bridge.agents.cache import ANY_NUMBER, AgentCache
from bridge.call import events
from bridge.call.audio.replay_buffer import ReplayBuffer
from bridge.call.dialogue.keypad.masking import DigitMasker
from bridge.realtime.pool import Pool
from bridge.realtime.provider import Provider
from bridge.realtime.socket import RealtimeSocket
from bridge.records import CallRecord, OutageRecord
from bridge.runtime.runtime import Runtime
from bridge.twilio.account import Account
from bridge.twilio.stats import RequestStats
from common import http_client
from simulator import Answer, Realtime, Restaurant, Twilio, until
from steadyline.asgi import call_application
from tests.bridge.call.rig import BOOK, PROFILE
from tests.serving import Server
from tests.simulator.provider.openai_types import assert_client_event

PUBLIC_URL = "https://calls.example.com"
AUTH_TOKEN = "twilio-token"
ACCOUNT_SID = "AC" + "1" * 32
API_KEY = "sk-test-key"
GATEWAY_KEY = "gateway-key-for-the-tests-0123456789"


class Node:
    """A node's bridge, on a real socket in this process.

    It shares its calls' state through Postgres, and its records go to a list.
    """

    def __init__(self, name, bridge, providers, spares, http):
        self.pool, self.stats = Pool(providers, spares), RequestStats()
        account = Account(PUBLIC_URL, ACCOUNT_SID, AUTH_TOKEN, bridge.twilio.api_url)
        agent_cache = AgentCache(None)
        agent_cache.profiles = bridge.profiles
        self.agent_cache = agent_cache
        self.runtime = runtime = Runtime(
            name,
            account,
            self.pool,
            http,
            agent_cache,
            bridge.records.append,
            30,
            GATEWAY_KEY,
            bridge.find_gateway_call,
        )
        self.router, self.calls, self.ownership = runtime.router, runtime.calls, runtime.ownership
        runtime.start_serving()
        self.use_account(account)
        self._server = Server(lambda *arguments: self._application(*arguments))
        self.url = self._server.url
        self._tasks = [
            asyncio.create_task(self.pool.run(agent_cache.agents)),
            asyncio.create_task(self.ownership.run(self.calls, runtime.coordinator.apply)),
        ]

    def use_account(self, account):
        """Checks and answers Twilio's requests with this account from now on."""
        self.account = account
        self._application = call_application(self.runtime, account, self.stats)

    def exchange_announcements(self, redis_url):
        return self.runtime.peers.run(redis_url, self.runtime.coordinator.apply_announcement)

    def stop_accepting(self):
        self._server.acceptor.stop()

    async def close(self):
        for runner in list(self.calls.values()):
            runner.handle(events.Superseded())
        await self.ownership.commit()
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await self.pool.wait_closed()


class Bridge:
    """Some nodes, with the simulated Twilio, providers and tool service around them.

    Twilio signs for a public https URL, and reaches the nodes over local http as if through a
    proxy. The properties are those of the first node.
    """

    def __init__(self, realtime, fallback, restaurant, twilio):
        self.realtime, self.fallback = realtime, fallback
        self.restaurant, self.twilio = restaurant, twilio
        self.profiles = {ANY_NUMBER: replace(PROFILE, tools=(replace(BOOK, url=restaurant.url),))}
        self.records = []
        self.nodes = []

    runtime = property(lambda self: self.nodes[0].runtime)
    calls = property(lambda self: self.nodes[0].calls)
    stats = property(lambda self: self.nodes[0].stats)
    router = property(lambda self: self.nodes[0].router)
    pool = property(lambda self: self.nodes[0].pool)
    url = property(lambda self: self.nodes[0].url)

    def latest(self, kind, call):
        """Returns a call's records of one kind, as Postgres would keep them."""
        mine = [
            r
            for r in self.records
            if isinstance(r, kind) and getattr(r, "call_id", r.id) == call.sid
        ]
        return list({r.id: r for r in sorted(mine, key=lambda r: getattr(r, "stream", 0))}.values())

    def find_gateway_call(self, agent_name, call_id):
        calls = sorted(
            (r for r in self.records if isinstance(r, CallRecord)), key=lambda r: r.stream
        )
        latest = {call.id: call for call in calls if call.client_call_id == call_id}
        return sorted(latest.values(), key=lambda call: -call.started_at)[:2]

    def conditions(self):
        return self.runtime.conditions()

    def outages(self, call):
        return [(o.leg, o.cause, o.result) for o in self.latest(OutageRecord, call)]

    async def ending(self, call):
        await until(lambda: self.latest(CallRecord, call)[0].ended_at, 20)
        record = self.latest(CallRecord, call)[0]
        return record.outcome, record.cause

    def change_agent(self, **fields):
        self.profiles[ANY_NUMBER] = replace(self.profiles[ANY_NUMBER], **fields)

    async def spares_ready(self, count):
        route = self.pool.routes(PROFILE.model)[0]
        await until(lambda: sum(bool(spare.created) for spare in route.spares) == count)

    async def greeted_call(self, **parties):
        call = await self.twilio.call(**parties)
        await call.wait_answers(1)
        await call.wait_quiet()
        return call, await self.realtime.session_for(call)


@pytest.fixture
def held():
    """Stops the garbage collector, and returns a function that names what new calls still hold.

    The collector counts objects and not bytes, so it would let many calls' audio pile up.
    """

    def find():
        kinds = ReplayBuffer | DigitMasker | RealtimeSocket
        return {each for each in gc.get_objects() if issubclass(type(each), kinds)}

    gc.disable()
    before = find()
    yield lambda: {type(each).__name__ for each in find() - before}
    gc.enable()


@pytest.fixture
def spares():
    return 2


@pytest.fixture
def has_fallback():
    return False


@pytest.fixture
def nodes():
    return 1


@pytest.fixture
async def bridge(transactional_db, spares, has_fallback, nodes):
    async with (
        Realtime(API_KEY, default_answer=Answer(0.3)) as realtime,
        Realtime("fallback-key", default_answer=Answer(0.3)) as fallback,
        Restaurant() as restaurant,
        http_client.client() as http,
    ):
        providers = [Provider(realtime.url, API_KEY)]
        if has_fallback:
            providers.append(
                Provider(fallback.url, "fallback-key", "gpt-realtime-1.5", "whisper-1")
            )
        async with Twilio(ACCOUNT_SID, AUTH_TOKEN, PUBLIC_URL, "http://127.0.0.1") as twilio:
            rig = Bridge(realtime, fallback, restaurant, twilio)
            rig.nodes = [Node(f"node{n}", rig, providers, spares, http) for n in range(nodes)]
            twilio.connect_url = rig.url
            if nodes > 1:
                twilio.nodes = [node.url for node in rig.nodes]
            await rig.spares_ready(spares)
            yield rig
        await asyncio.gather(*(node.close() for node in rig.nodes))
    for session in (*realtime.sessions, *fallback.sessions):
        for event in session.received:
            assert_client_event(event)
