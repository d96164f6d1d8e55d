"""Serves a child's connections: HTTP with Daphne or uvicorn, and WebSockets with picows.

No server sends WebSocket pings. Each of our streams keeps itself alive and notices a dead peer, and
a server's pings would only hide a proxy's idle timeout from `proxycheck`.
"""

import asyncio
import importlib.util
import socket
from collections.abc import Callable
from types import ModuleType
from typing import Any

from steadyline.errors import SetupError
from steadyline.node.servers import heads, websocket

# Takes over a connection whose request is still unread.
Serve = Callable[[socket.socket], None]


def check_installed(server: str) -> None:
    if server == "uvicorn" and not all(map(importlib.util.find_spec, ("uvicorn", "httptools"))):
        raise SetupError("--server uvicorn needs Steadyline's `uvicorn` extra to be installed.")


def load(server: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{server}")


def start(server: str, application: Any) -> Serve:
    """Sets the servers up on the running event loop."""
    serve_http: Serve = load(server).start(application)
    websockets: set[asyncio.Task[None]] = set()

    def serve(connection: socket.socket) -> None:
        connection.setblocking(False)
        if scope := heads.websocket_scope(heads.peek(connection)):
            task = asyncio.create_task(websocket.serve(application, connection, scope))
            websockets.add(task)
            task.add_done_callback(websockets.discard)
        else:
            serve_http(connection)

    return serve
