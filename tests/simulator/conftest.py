import pytest

from simulator import Twilio

from .relay import ACCOUNT, TOKEN
from .webhook_server import PUBLIC, Server


@pytest.fixture
async def server():
    server = Server()
    async with server.serve() as url, Twilio(ACCOUNT, TOKEN, PUBLIC, url) as server.twilio:
        yield server
    assert all(server.signatures)
