"""uvicorn, with the shortcut for frames."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

import uvicorn
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.http11 import Request

from bridge.twilio.shortcut import EXTENSION, Shortcut

MESSAGE_LIMIT_BYTES = 1024 * 1024

_tasks: list[asyncio.Task[None]] = []


class WebSockets(WebSocketsSansIOProtocol):
    """It leans on uvicorn's own attributes, so the dependency is held to one minor version."""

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
    options = uvicorn.Config(
        application,
        interface="asgi3",
        lifespan="off",
        ws=WebSockets,
        ws_max_size=MESSAGE_LIMIT_BYTES,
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
