"""Serves HTTP with uvicorn, behind the guard."""

import asyncio
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from steadyline.node.servers.body_limits import Head
from steadyline.node.servers.guard import Guard


class _Http(HttpToolsProtocol):
    """Puts the guard in front of uvicorn's parser.

    It uses uvicorn's internal attributes, so the dependency is held to one minor version."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._guard = Guard(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._guard.stop()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._guard.data_received(data)

    def on_headers_complete(self) -> None:
        if self._guard.head_received(Head(self.url, self.headers)):
            self.expect_100_continue = False
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self._guard.is_over:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._guard.is_over:
            self._guard.stop()
            super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        """Refuses a malformed request, but ignores malformed bytes after a complete one."""
        if not self._guard.is_over:
            self._guard.stop()
            super().send_400_response(msg)

    def parse(self, data: bytes) -> None:
        super().data_received(data)

    def write(self, data: bytes) -> None:
        self.transport.write(data)

    def refuse(self, response: bytes) -> None:
        if self.cycle:  # The application has begun, and must not answer as well.
            self.cycle.disconnected = True
        if not (self.cycle and self.cycle.response_started):
            self.transport.write(response)

    def pause(self) -> None:
        self.flow.pause_reading()

    def resume(self) -> None:
        self.flow.resume_reading()

    def close(self) -> None:
        self.transport.close()


def start(application: Any) -> Callable[[socket.socket], None]:
    """Sets uvicorn up on the running event loop, and returns a function to serve a connection."""
    options = uvicorn.Config(
        application,
        interface="asgi3",
        lifespan="off",
        limit_connection_max_age=0,  # Every response closes its connection.
        ws="none",
        proxy_headers=False,
        log_config=None,
        access_log=False,
    )
    options.load()
    state, loop = ServerState(), asyncio.get_running_loop()

    async def adopt(connection: socket.socket) -> None:
        try:
            await loop.connect_accepted_socket(partial(_Http, options, state, {}), connection)
        except OSError:  # The client has already gone.
            connection.close()

    def serve(connection: socket.socket) -> None:
        state.tasks.add(task := loop.create_task(adopt(connection)))
        task.add_done_callback(state.tasks.discard)

    return serve
