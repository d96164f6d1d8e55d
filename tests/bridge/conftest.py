import asyncio
from dataclasses import dataclass, field, replace

import pytest
import uvicorn

from bridge import outbound
from bridge.call.records import CallRecord, OutageRecord
from bridge.directory import ANY_NUMBER, Directory
from bridge.realtime.pool import Pool
from bridge.realtime.provider import Provider
from bridge.switchboard import Switchboard
from bridge.twilio.account import Account
from simulator import Answer, Realtime, Restaurant, Twilio, until
from steadyline import listening
from steadyline.asgi import create_application
from tests.bridge.call.rig import BOOK, PROFILE
from tests.simulator.openai_types import assert_client_event

PUBLIC_URL = "https://calls.example.com"
AUTH_TOKEN = "twilio-token"
API_KEY = "sk-test-key"


@dataclass
class Bridge:
    """The bridge on a real socket in this process, with no database. Twilio signs for a public
    https URL, and reaches it over local http as if through a proxy."""

    realtime: Realtime
    fallback: Realtime
    restaurant: Restaurant
    pool: Pool
    profiles: dict
    records: list = field(default_factory=list)
    switchboard: Switchboard = None
    twilio: Twilio = None
    url: str = ""

    def latest(self, kind, call):
        mine = [record for record in self.records if isinstance(record, kind)]
        by_id = {r.id: r for r in mine if getattr(r, "call_id", r.id) == call.sid}
        return list(by_id.values())

    def outages(self, call):
        return [(o.leg, o.cause, o.result) for o in self.latest(OutageRecord, call)]

    async def ending(self, call):
        await until(lambda: self.latest(CallRecord, call)[0].ended_at)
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
def spares():
    return 2


@pytest.fixture
def has_fallback():
    return False


@pytest.fixture
async def bridge(tmp_path, spares, has_fallback):
    async with (
        Realtime(API_KEY, default_answer=Answer(0.3)) as realtime,
        Realtime("fallback-key", default_answer=Answer(0.3)) as fallback,
        Restaurant() as restaurant,
        outbound.client() as http,
    ):
        directory = Directory(tmp_path / "agents.json")
        providers = [Provider(realtime.url, API_KEY)]
        if has_fallback:
            providers.append(
                Provider(fallback.url, "fallback-key", "gpt-realtime-1.5", "whisper-1")
            )
        rig = Bridge(
            realtime, fallback, restaurant, Pool(http, providers, spares), directory.profiles
        )
        rig.profiles[ANY_NUMBER] = replace(PROFILE, tools=(replace(BOOK, url=restaurant.url),))
        account = Account(PUBLIC_URL, AUTH_TOKEN)
        rig.switchboard = Switchboard(account, rig.pool, directory, rig.records.append)
        options = uvicorn.Config(
            create_application(rig.switchboard),
            interface="asgi3",
            lifespan="off",
            ws="websockets-sansio",
            log_config=None,
        )
        server, listener = uvicorn.Server(options), listening.listen("127.0.0.1", 0)
        rig.url = listening.local_url(listener)
        serving = asyncio.create_task(server.serve([listener]))
        tending = asyncio.create_task(rig.pool.run(directory.models))
        await rig.spares_ready(spares)
        async with Twilio("AC" + "1" * 32, AUTH_TOKEN, PUBLIC_URL, rig.url) as rig.twilio:
            yield rig
        await rig.switchboard.drain(0)
        server.should_exit = True
        tending.cancel()
        await serving
        await rig.pool.closed()
    for session in (*realtime.sessions, *fallback.sessions):
        for event in session.received:
            assert_client_event(event)
