"""Twilio's requests, spread over several nodes."""

import asyncio
import socket
import struct

import pytest

from simulator import Problem, until
from tests.simulator.phone.webhook_server import PUBLIC, Server


@pytest.fixture
async def nodes(server):
    first, second = Server(), Server()
    async with first.serve() as first.url, second.serve() as second.url:
        server.twilio.nodes = [first.url, second.url]
        yield first, second
    assert all(first.signatures + second.signatures)


@pytest.fixture
def dead_node():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


async def spread(twilio, nodes):
    """How many of four webhooks each node gets."""
    for node in nodes:
        node.requests.clear()
    for _ in range(4):
        await twilio.request(f"{PUBLIC}/ping#rc=0", {})
    return [len(node.requests) for node in nodes]


async def test_webhooks_and_upgrades_take_turns(server, nodes):
    call = await server.twilio.call()
    await call.hang_up()

    assert (len(nodes[0].forms("/twilio/voice")), call.stream_urls) == (1, [nodes[1].url])
    assert await spread(server.twilio, [server, *nodes]) == [0, 2, 2]
    server.twilio.nodes.clear()
    assert await spread(server.twilio, [server, *nodes]) == [4, 0, 0]


async def test_unready_nodes_are_skipped_unless_all_are(server, nodes):
    twilio, (first, second) = server.twilio, nodes
    first.ready = False
    await until(lambda: twilio.unready_nodes)
    assert await spread(twilio, nodes) == [0, 4]

    second.ready = False
    await until(lambda: len(twilio.unready_nodes) == 2)
    assert await spread(twilio, nodes) == [2, 2]

    first.ready = True
    await until(lambda: twilio.unready_nodes == {second.url})
    assert await spread(twilio, nodes) == [4, 0]

    twilio.checks_readiness = False
    assert await spread(twilio, nodes) == [2, 2]


async def test_a_refused_connection_moves_on(server, nodes, dead_node):
    twilio = server.twilio
    twilio.checks_readiness = False
    twilio.nodes = [nodes[0].url, dead_node]
    call = await twilio.call()
    await call.hang_up()

    assert (call.stream_urls, call.errors) == ([nodes[0].url], [])
    assert await spread(twilio, nodes) == [4, 0]
    twilio.nodes = [dead_node]
    with pytest.raises(Problem, match="11200"):
        await spread(twilio, nodes)


async def test_node_that_dies_with_a_request_unread_is_a_bad_gateway(server, nodes):
    async def reset(reader, writer):
        await reader.read(1)
        no_linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        writer.transport.abort()

    twilio = server.twilio
    async with await asyncio.start_server(reset, "127.0.0.1") as dying:
        twilio.checks_readiness = False
        twilio.nodes = [f"http://127.0.0.1:{dying.sockets[0].getsockname()[1]}"]
        assert (await twilio.request(f"{PUBLIC}/ping#rc=0", {})).status == 502
        twilio.nodes.append(nodes[0].url)
        for _ in range(2):
            await twilio.request(f"{PUBLIC}/ping#rp=5xx", {})
    assert len(nodes[0].forms("/ping")) == 2
