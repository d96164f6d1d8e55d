"""Serves an ASGI application in the test's own process, through a node's acceptor and servers."""

import asyncio

from steadyline.node import listening, servers
from steadyline.node.acceptor import Acceptor


class Server:
    def __init__(self, application):
        serve, listener = servers.start("uvicorn", application), listening.listen("127.0.0.1", 0)
        listener.setblocking(False)
        self.url = listening.local_url(listener)

        def hand_off(connection, path):
            serve(connection.dup())
            return True

        self.acceptor = Acceptor(listener, hand_off)
        self.acceptor.start()
        asyncio.get_running_loop().add_reader(self.acceptor._events, self.acceptor.poll, 0)

    def close(self):
        asyncio.get_running_loop().remove_reader(self.acceptor._events)
        self.acceptor.close_copies()
