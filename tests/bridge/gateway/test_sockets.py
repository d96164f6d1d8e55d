"""The gateway on a node, with real sockets on both sides."""

import asyncio
import base64
import json
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest

from bridge.agents.access import Access
from bridge.gateway import asked_models, consumer
from bridge.gateway.keys import Grant
from bridge.records import CallRecord, OutageRecord
from simulator import Answer, ulaw, until
from simulator.phone.handset import HUM
from tests.bridge.call.rig import PROFILE
from tests.bridge.conftest import API_KEY, GATEWAY_KEY
from tests.bridge.gateway.view import View

PATH = f"/gateway/v1/realtime?model={PROFILE.model}"


class Client:
    def __init__(self, socket):
        self.socket, self.view, self.messages = socket, View(), []
        self.reading = asyncio.create_task(self._read())

    async def _read(self):
        async for message in self.socket:
            self.messages.append(message.data)
            self.view.receive(message.data.encode())

    async def send(self, kind, **fields):
        await self.socket.send_json({"type": kind, **fields})

    async def exchange(self):
        """Speaks in PCM, in real time, until the answer is complete."""
        before = len(self.view.answers)
        for number in range(150):
            audio = ulaw.encode(ulaw.repeat(HUM if number < 6 else b"\xff", 0.1), "audio/pcm")
            await self.send("input_audio_buffer.append", audio=base64.b64encode(audio).decode())
            await asyncio.sleep(0.1)
            if len(self.view.answers) > before and number > 16:
                return
        raise AssertionError("no answer came")

    async def closed(self, seconds=30):
        await asyncio.wait_for(self.reading, seconds)
        return self.socket.close_code


class Gateway:
    def __init__(self, bridge, http):
        self.bridge, self._http = bridge, http
        for node in bridge.nodes:
            node.agent_cache.by_name = {PROFILE.name: PROFILE}
            node.agent_cache.access = Access(
                {}, {PROFILE.name: PROFILE.name, "銀座 1/2": PROFILE.name}
            )

    @property
    def calls(self):
        return list({r.id: r for r in self.bridge.records if isinstance(r, CallRecord)}.values())

    @property
    def endings(self):
        return [(call.outcome, call.cause) for call in self.calls]

    @property
    def session(self):
        return max(self.bridge.realtime.open_sessions, key=lambda each: each.received_at[-1:])

    async def open(self, path=PATH, key=GATEWAY_KEY, node=0, headers=None, **options):
        headers = {"Authorization": f"Bearer {key}", **(headers or {})}
        url = self.bridge.nodes[node].url + path
        return await self._http.ws_connect(url, headers=headers, **options)

    @asynccontextmanager
    async def client(self, *arguments, **options):
        client = Client(await self.open(*arguments, **options))
        await until(lambda: client.view.events)
        yield client
        await client.socket.close()
        await client.reading

    async def refusal(self, **request):
        status, body = await self.ask(**request)
        return status, json.loads(body)["error"]["code"]

    async def ask(self, path=PATH, key=GATEWAY_KEY, headers=None, node=0):
        """Sends a handshake that is always the same, and returns the status and any body."""
        upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
        upgrade |= {"Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==", **(headers or {})}
        upgrade["Authorization"] = f"Bearer {key}"
        async with self._http.get(self.bridge.nodes[node].url + path, headers=upgrade) as answer:
            body = await answer.read() if answer.status != 101 else b""
            answer.close()
            return answer.status, body

    def limit_sessions(self, most):
        for node in self.bridge.nodes:
            node.runtime.gateway.keyring.grant = lambda *_: Grant("environment", most, PROFILE)


def announce(runtime, to):
    to.peers._receive(json.dumps(vars(runtime.peers.own_announcement())).encode(), "")


@pytest.fixture
async def gateway(bridge):
    async with aiohttp.ClientSession() as http:
        yield Gateway(bridge, http)
    await until(lambda: not any(node.runtime.count_carried() for node in bridge.nodes))


@pytest.mark.parametrize("spares", [0])
async def test_ended_call_frees_its_audio_at_once(gateway, held):
    async with gateway.client() as client:
        await client.exchange()
        await gateway.session.close()
        await client.exchange()
        assert held() == {"ClientAudio", "RealtimeSocket"}
    await until(lambda: gateway.endings == [("completed", "client_closed")])
    await until(lambda: not held())


async def test_client_gets_the_providers_bytes_and_survives_a_close(gateway, bridge):
    async with gateway.client(headers={"Steadyline-Caller": "+81355550101"}) as client:
        audio = {"input": {"transcription": {"model": "whisper-1"}}}
        await client.send("session.update", session={"type": "realtime", "audio": audio})
        bridge.realtime.script_transcripts("My name is Sato.")
        await client.exchange()
        assert [json.loads(message) for message in client.messages] == gateway.session.sent
        assert bridge.runtime.sids_in_progress() == [gateway.calls[0].id]
        assert bridge.calls.count_callers() == 1
        await gateway.session.close()
        await client.exchange()
        assert "My name is Sato." in str(gateway.session.items)
    await until(lambda: gateway.endings == [("completed", "client_closed")])
    assert gateway.calls[0].caller == "+81355550101"
    assert [r.result for r in bridge.records if isinstance(r, OutageRecord)][-1] == "recovered"
    assert not bridge.conditions()


@pytest.mark.parametrize(
    ("path", "call_id"),
    [
        ("/gateway/v1", ""),
        ("/gateway/v1/realtime/realtime", ""),
        ("/gateway/Bookings/v1/realtime/", ""),
        ("/gateway/Bookings/CA12/v1", "CA12"),
        ("/gateway/Bookings/v1/v1/realtime", "v1"),
        ("/gateway/%E9%8A%80%E5%BA%A7%201%2F2/room%2F7/v1/realtime", "room/7"),
    ],
)
async def test_paths(gateway, path, call_id):
    async with gateway.client(path):
        assert [(c.agent_name, c.client_call_id) for c in gateway.calls] == [("Bookings", call_id)]


@pytest.mark.parametrize(
    ("request_", "refusal"),
    [
        ({"key": ""}, (401, "missing_api_key")),
        ({"key": API_KEY}, (401, "invalid_api_key")),
        ({"path": "/gateway/Other/v1/realtime"}, (404, "agent_not_found")),
        ({"path": "/gateway/realtime"}, (404, "unknown_url")),
        ({"path": f"{PATH}&call_id=rtc_1"}, (400, "unsupported_parameter")),
        ({"path": f"/gateway/Bookings/{'x' * 129}/v1"}, (400, "invalid_call_id")),
        ({"path": "/gateway/Bookings/a%00b/v1"}, (400, "invalid_call_id")),
        ({"path": "/gateway/v1?model=a%0Ab"}, (400, "invalid_model")),
        ({"headers": {"OpenAI-Beta": "realtime=v1"}}, (400, "beta_api_shape_disabled")),
    ],
)
async def test_refusals_name_their_cause_and_cost_no_session(gateway, bridge, request_, refusal):
    attempts = bridge.realtime.attempts
    assert await gateway.refusal(**request_) == refusal
    assert (bridge.realtime.attempts, gateway.calls) == (attempts, [])


@pytest.mark.parametrize("in_url", [True, False])
async def test_client_chooses_the_model(gateway, bridge, in_url, monkeypatch):
    model = "gpt-realtime-mini"
    client = Client(await gateway.open("/gateway/v1" + (f"?model={model}" if in_url else "")))
    await client.send("session.update", session={"type": "realtime", "model": model})
    await until(lambda: client.view.of("session.updated"))
    assert (gateway.session.config["model"], gateway.calls[0].model) == (model, model)
    await until(lambda: bridge.pool.routes(model)[0].spares)
    await client.socket.close()
    await until(lambda: gateway.calls[0].ended_at)
    monkeypatch.setattr(asked_models, "KEPT_SECONDS", 0)
    bridge.runtime.gateway.models.forget_old()
    await until(lambda: all(s.config["model"] != model for s in bridge.realtime.open_sessions))


@pytest.mark.parametrize("has_worked", [True, False])
async def test_providers_are_watched_for_a_clients_model_that_has_worked(
    gateway, bridge, has_worked
):
    path = "/gateway/v1?model=gpt-realtime-mini"
    if has_worked:
        async with gateway.client(path):
            pass
    bridge.realtime.refuse("key")
    for session in bridge.realtime.open_sessions:
        session.abort()
    assert await Client(await gateway.open(path)).closed() == 1011
    await asyncio.sleep(20)
    about_it = {(c.kind, c.agent_name) for c in bridge.conditions() if "-mini" in c.detail}
    assert about_it == (
        {("refused", "Bookings"), ("all_down", "Bookings")} if has_worked else set()
    )


@pytest.mark.parametrize("spares", [0])
async def test_providers_refusal_reaches_the_client_without_its_words(gateway, bridge):
    bridge.realtime.refuse("key")
    client = Client(await gateway.open())
    assert (await client.closed(), client.view.errors) == (1011, ["invalid_api_key"])
    assert "Incorrect" not in client.messages[0]
    assert gateway.endings == [("lost", "invalid_api_key")]


async def test_key_has_its_most_sessions(gateway):
    gateway.limit_sessions(1)
    async with gateway.client():
        assert await gateway.refusal() == (429, "key_full")
    async with gateway.client():
        assert gateway.endings[1:] == [("lost", "key_full"), ("active", "")]


async def test_clients_that_arrive_together_cannot_pass_the_limit(gateway, bridge):
    gateway.limit_sessions(2)
    clients = [Client(await gateway.open("/gateway/v1")) for _ in range(5)]
    await until(lambda: all(client.view.events for client in clients))
    assert sorted(client.view.errors for client in clients) == [[]] * 2 + [["key_full"]] * 3


@pytest.mark.parametrize("nodes", [2])
async def test_limit_counts_the_other_nodes_sessions(gateway, bridge):
    gateway.limit_sessions(1)
    async with gateway.client(node=1):
        announce(bridge.nodes[1].runtime, bridge.runtime)
        assert await gateway.refusal() == (429, "key_full")


async def test_revoking_a_key_ends_its_calls(gateway, bridge):
    async with gateway.client() as client:
        bridge.runtime.gateway.keyring.still_allows = lambda grant: False
        checking = asyncio.create_task(bridge.runtime.gateway.run())
        assert (await client.closed(), client.view.errors) == (1008, ["key_revoked"])
        checking.cancel()


async def test_full_node_refuses(gateway, bridge):
    bridge.runtime.admission._max_calls = 1
    async with gateway.client():
        assert await gateway.refusal() == (503, "node_full")
        assert gateway.endings[1:] == [("lost", "node_full")]


@pytest.mark.parametrize("nodes", [2])
@pytest.mark.parametrize("other_node", ["takes it", "is full too", "is not asked"])
async def test_call_that_a_full_node_refuses_is_lost_once_or_not_at_all(
    gateway, bridge, other_node
):
    first, second = (node.runtime for node in bridge.nodes)
    first.admission._max_calls = 0
    second.admission._max_calls = 0 if other_node == "is full too" else 1
    announce(second, first)
    assert await gateway.refusal() == (503, "node_full")
    if other_node != "is not asked":
        await gateway.ask(node=1)
    for _ in range(10):
        announce(second, first)
        await asyncio.sleep(0.5)
    assert [cause for _, cause in gateway.endings] == [
        "client_lost" if other_node == "takes it" else "node_full"
    ]


async def test_large_message_passes_and_one_past_the_limit_ends_only_its_call(gateway):
    async with gateway.client() as other, gateway.client() as client:
        await client.send(
            "session.update", session={"type": "realtime", "instructions": "x" * 10**6}
        )
        await until(lambda: client.view.of("session.updated"))
        with pytest.raises(ConnectionError):
            await keep_sending(client.socket, "x" * (consumer.MESSAGE_BYTES + 1))
        await until(lambda: gateway.endings[1] == ("lost", "client_over_limit"))
        await other.exchange()


async def keep_sending(socket, text):
    for _ in range(20):
        await socket.send_str(text)
        await asyncio.sleep(0.5)


async def test_flood_is_slowed_and_nothing_of_it_is_lost(gateway):
    async with gateway.client() as client:
        began = time.monotonic()
        for _ in range(900):
            await client.send("input_audio_buffer.clear")
        await until(lambda: len(client.view.of("cleared")) == 900)
        assert (
            time.monotonic() - began
            > 900 * consumer.EVENT_COST_SECONDS - consumer.BURST_SECONDS - 0.1
        )


async def test_client_that_does_not_read_is_dropped(gateway, bridge):
    bridge.realtime.script(Answer(400, pace=400))
    socket = await gateway.open()
    socket._conn.transport.pause_reading()
    await socket.send_json({"type": "response.create"})
    await until(lambda: gateway.endings == [("caller_gone", "client_lost")], 14)


@pytest.mark.parametrize("answers_pings", [True, False])
async def test_idle_client_is_kept_while_it_answers_pings(gateway, answers_pings):
    client = Client(await gateway.open(autoping=True)) if answers_pings else None
    socket = client.socket if client else await gateway.open()
    await asyncio.sleep(3 * consumer.PING_SECONDS)
    assert gateway.endings == [("active", "") if answers_pings else ("caller_gone", "client_lost")]
    await socket.close()


# One call on several sockets

WITH_ID = f"/gateway/Bookings/CA12/v1/realtime?model={PROFILE.model}"


@pytest.mark.parametrize("nodes", [2])
@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize("ending", ["breaks", "closes"])
@pytest.mark.parametrize("caller", ["", "+15550100", "client:user-42"])
@pytest.mark.slow_but_first
async def test_new_socket_with_a_known_id_is_the_same_call(gateway, bridge, node, ending, caller):
    bridge.realtime.script_transcripts("My name is Sato.")
    headers = {"Steadyline-Caller": caller} if caller else {}
    async with gateway.client(WITH_ID, headers=headers) as client:
        await client.exchange()
        if ending == "breaks":
            client.socket._conn.transport.abort()
            await asyncio.sleep(10)
    async with gateway.client(WITH_ID, node=node, headers=headers) as client:
        await client.exchange()
        context = str(gateway.session.items)
        # Unless the caller is named, this could be the next one.
        assert ("Sato" in context) == bool(caller and not node)
        assert ("The record was lost" in context) == bool(node if caller else ending == "breaks")
        assert [(c.stream, c.caller_turns, c.outcome) for c in gateway.calls] == [(2, 2, "active")]


async def test_new_socket_replaces_one_that_answers_no_ping(gateway):
    old = await gateway.open(WITH_ID)
    async with gateway.client(WITH_ID):
        assert [(call.stream, call.outcome) for call in gateway.calls] == [(2, "active")]
    await old.close()


async def test_new_socket_does_not_end_a_call_that_is_only_quiet(gateway):
    async with gateway.client(WITH_ID):
        await asyncio.sleep(3)
        async with gateway.client(WITH_ID):
            assert gateway.endings == [("active", "")] * 2


@pytest.mark.parametrize("difference", ["later", "caller", "at once"])
async def test_another_call_with_the_same_id_gets_none_of_its_words(gateway, bridge, difference):
    bridge.realtime.script_transcripts("My name is Sato.")
    async with gateway.client(WITH_ID) as first:
        await first.exchange()
        speaking = asyncio.create_task(
            first.exchange() if difference == "at once" else first.socket.close()
        )
        await asyncio.sleep(6 if difference == "later" else 0.1)
        caller = {"Steadyline-Caller": "+15550100"} if difference == "caller" else {}
        async with gateway.client(WITH_ID, headers=caller) as second:
            await speaking
            await second.exchange()
            assert "Sato" not in str(gateway.session.items)
    assert [call.stream for call in gateway.calls] == [1, 1]


@pytest.mark.parametrize("nodes", [2])
@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize("ending", ["breaks", "closes", "goes on"])
@pytest.mark.parametrize("caller", ["", "anonymous", "+15550100"])
@pytest.mark.slow_but_first
async def test_id_that_never_changes_joins_only_one_callers_sockets(
    gateway, bridge, node, ending, caller
):
    headers = {"Steadyline-Caller": caller}
    async with gateway.client(WITH_ID, headers=headers):
        pass
    await asyncio.sleep(60)
    bridge.realtime.script_transcripts("My name is Sato.")
    async with gateway.client(WITH_ID, headers=headers) as first:
        await first.exchange()
        if ending == "breaks":
            first.socket._conn.transport.abort()
        elif ending == "closes":
            await first.socket.close()
        await asyncio.sleep(1)
        async with gateway.client(WITH_ID, node=node, headers=headers) as second:
            # Another node cannot ask the first socket whether it is still in use.
            is_same = caller == "+15550100" and (ending != "goes on" or node == 1)
            assert [call.stream for call in gateway.calls] == ([1, 2] if is_same else [1, 1, 1])
            if ending != "goes on":
                await second.exchange()
                assert ("Sato" in str(gateway.session.items)) == (is_same and not node)


@pytest.mark.parametrize("caller", ["", "+15550100"])
async def test_without_postgres_only_a_known_caller_gets_their_words(gateway, bridge, caller):
    headers, never = {"Steadyline-Caller": caller}, asyncio.Event()
    bridge.runtime.gateway._reconnects._thread.run = lambda query: never.wait()
    bridge.realtime.script_transcripts("My name is Sato.")
    async with gateway.client(WITH_ID, headers=headers) as client:
        await client.exchange()
        client.socket._conn.transport.abort()
    async with gateway.client(WITH_ID, headers=headers) as client:
        await client.exchange()
        assert ("Sato" in str(gateway.session.items)) == bool(caller)


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("+1 (202) 555-0100", "+1 (202) 555-0100", True),
        ("client:%E4%BD%90%E8%97%A41", "client:%E9%88%B4%E6%9C%A81", False),
        ("x" * 80 + "1", "x" * 80 + "2", False),
        *((each, each, False) for each in ("client:", "client:Anonymous", "None", "undefined")),
    ],
)
@pytest.mark.slow_but_first
async def test_words_are_passed_on_only_under_one_callers_name(
    gateway, bridge, first, second, is_same
):
    bridge.realtime.script_transcripts("My name is Sato.")
    async with gateway.client(WITH_ID, headers={"Steadyline-Caller": first}) as client:
        await client.exchange()
        client.socket._conn.transport.abort()
    async with gateway.client(WITH_ID, headers={"Steadyline-Caller": second}) as client:
        await client.exchange()
        assert ("Sato" in str(gateway.session.items)) == is_same


async def test_frozen_postgres_delays_a_call_by_half_a_second_at_most(gateway, bridge):
    never = asyncio.Event()
    bridge.runtime.gateway._reconnects._thread.run = lambda query: never.wait()
    async with asyncio.timeout(1), gateway.client(WITH_ID):
        assert gateway.endings == [("active", "")]


# Deploys


def drain(bridge, has_successor):
    async def answer():
        return has_successor

    node = bridge.nodes[0]
    node.runtime.stop_serving()
    bridged = asyncio.create_task(node.runtime.drain(2, answer, node.stop_accepting))
    return asyncio.create_task(node.runtime.gateway.drain(20, 2, answer, bridged.done))


async def test_drain_waits_for_a_call_that_still_recovers(gateway, bridge):
    async with gateway.client() as client:
        draining = drain(bridge, has_successor=True)
        await client.exchange()
        await asyncio.sleep(10)
        await gateway.session.close()
        await client.exchange()
        assert not draining.done()
    await asyncio.wait_for(draining, 1)
    assert gateway.endings == [("completed", "client_closed")]


@pytest.mark.parametrize(("has_successor", "seconds"), [(True, 20), (None, 20), (False, 2)])
async def test_drain_ends_the_calls_that_are_left(gateway, bridge, has_successor, seconds):
    async with gateway.client() as client:
        began, draining = time.monotonic(), drain(bridge, has_successor)
        assert (await client.closed(), client.view.errors) == (1012, ["shutdown"])
        assert seconds <= time.monotonic() - began < seconds + 5
    await draining
    assert gateway.endings == [("lost", "shutdown")]


async def test_bug_in_the_core_ends_only_its_call(gateway, bridge, caplog):
    async with gateway.client() as other, gateway.client() as client:
        runner = bridge.runtime._gateway_runners[gateway.calls[1].id]
        runner._call._upstream = None
        await client.send("response.create")
        assert await client.closed() == 1011
        await other.exchange()
        assert gateway.endings == [("active", ""), ("lost", "internal_error")]
    assert "failed inside Steadyline" in caplog.text
    caplog.clear()
