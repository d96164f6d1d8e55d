"""Serves a node with uvicorn, adding the guard for requests and the shortcut for frames."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.http11 import Request

from common.shortcut import EXTENSION, Shortcut
from steadyline.node.servers.body_limits import Head
from steadyline.node.servers.guard import MESSAGE_BYTES, Guard

_tasks: list[asyncio.Task[None]] = []


class _Http(HttpToolsProtocol):
    """Puts the guard in front of uvicorn's parser."""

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

    def handle_websocket_upgrade(self) -> None:
        if not self._guard.has_refused:
            super().handle_websocket_upgrade()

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


class WebSockets(WebSocketsSansIOProtocol):
    """Hands text frames straight to the shortcut.

    It uses uvicorn's internal attributes, so the dependency is held to one minor version."""

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        self._shortcut = Shortcut()
        if self.response.status_code == 101:
            self.scope["extensions"][EXTENSION] = self._shortcut  # type: ignore[assignment]

    def handle_text(self, event: Frame) -> None:
        if event.fin and self.queue.empty() and not self.close_sent:
            try:
                text = str(event.data, "utf-8")
            except UnicodeDecodeError:
                text = ""
            if text and self._shortcut.take(text):
                return
        super().handle_text(event)


async def listen(listener: socket.socket, application: Any) -> Callable[[], object]:
    """Starts serving `application`, and returns a function that stops accepting connections."""
    options = uvicorn.Config(
        application,
        interface="asgi3",
        lifespan="off",
        http=_Http,
        limit_connection_max_age=0,  # Every response closes its connection.
        ws=WebSockets,
        ws_max_size=MESSAGE_BYTES,
        ws_ping_interval=None,
        ws_per_message_deflate=False,
        proxy_headers=False,
        log_config=None,
        access_log=False,
    )
    options.load()
    server = uvicorn.Server(options)
    server.lifespan = options.lifespan_class(options)
    await server.startup([listener])
    _tasks.append(asyncio.create_task(server.main_loop()))
    return server.servers[0].close
