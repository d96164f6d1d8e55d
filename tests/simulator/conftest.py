import pytest

from simulator import Twilio
from tests.simulator.phone.webhook_server import PUBLIC, Server
from tests.simulator.relay import ACCOUNT, TOKEN


@pytest.fixture
async def server():
    server = Server()
    async with server.serve() as url, Twilio(ACCOUNT, TOKEN, PUBLIC, url) as server.twilio:
        yield server
    assert all(server.signatures)
