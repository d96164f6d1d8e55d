"""Serves a node with Daphne, adding the guard for requests and the shortcut for frames.

Importing this module installs Twisted's reactor on the running event loop.
"""

import asyncio
import logging
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

from twisted.internet import asyncioreactor

from common.shortcut import EXTENSION, Shortcut
from steadyline.node.servers.body_limits import Head
from steadyline.node.servers.guard import MESSAGE_BYTES, Guard

asyncioreactor.install(asyncio.get_running_loop())  # type: ignore[no-untyped-call]

from autobahn.twisted import websocket  # noqa: E402
from daphne import http_protocol, server, ws_protocol  # noqa: E402
from twisted.web import http  # noqa: E402

# Autobahn formats a coloured debug line for each frame, even if it is not logged. That is 5% of a
# call's cost, so its two colouring functions are replaced by cheap ones.
vars(websocket).update(hltype=id, hlval=str)

logger = logging.getLogger(__name__)

NEVER_SECONDS = 10**9
PIECE_BYTES = 64 * 1024
_BODY_FILE, _CHANNEL = "steadyline.body_file", "steadyline.channel"

_Channel: Any = http.HTTPChannel  # Most of this class has no type annotations.


class _Http(_Channel):  # type: ignore[misc]
    """Puts the guard in front of Twisted's parser."""

    def connectionMade(self) -> None:
        super().connectionMade()
        # Twisted would parse each form on the event loop, and Daphne never uses the result.
        self.requestFactory = partial(http_protocol.WebRequest, parsePOSTFormSubmission=False)
        self._guard = Guard(self)
        self.has_room = asyncio.Event()  # It is clear while the client reads too slowly.
        self.has_room.set()

    def pauseProducing(self) -> None:
        self.has_room.clear()
        super().pauseProducing()

    def resumeProducing(self) -> None:
        self.has_room.set()
        super().resumeProducing()

    def connectionLost(self, reason: Any) -> None:
        self._guard.stop()
        self.has_room.set()
        super().connectionLost(reason)

    def dataReceived(self, data: bytes) -> None:
        self._guard.data_received(data)

    def allHeadersReceived(self) -> None:
        found = self.requests[-1].requestHeaders.getAllRawHeaders()
        headers = [(name.lower(), value) for name, values in found for value in values]
        if self._guard.head_received(Head(self._path, headers)):
            self.requests[-1].requestHeaders.removeHeader(b"Expect")
            super().allHeadersReceived()

    def rawDataReceived(self, data: bytes) -> None:
        if not self._guard.is_over:
            super().rawDataReceived(data)

    def allContentReceived(self) -> None:
        if not self._guard.is_over:
            self._guard.stop()
            super().allContentReceived()

    def checkPersistence(self, request: Any, version: bytes) -> bool:
        request.setHeader(b"Connection", b"close")
        return False

    def parse(self, data: bytes) -> None:
        super().dataReceived(data)

    def refuse(self, response: bytes) -> None:
        self.write(response)

    def pause(self) -> None:
        self.transport.pauseProducing()

    def resume(self) -> None:
        self.transport.resumeProducing()

    def close(self) -> None:
        self.loseConnection()


class _WebSocket(ws_protocol.WebSocketProtocol):  # type: ignore[misc]
    def processHandshake(self) -> None:
        """Drops a client that sends before it is accepted, which Autobahn would buffer whole."""
        if hasattr(self, "handshake_deferred"):
            self.dropConnection(abort=True)
        else:
            super().processHandshake()


@dataclass
class _Inbox:
    """Replaces Daphne's queue, to give a text frame to the shortcut when nothing is queued."""

    queue: asyncio.Queue[dict[str, Any]]
    shortcut: Shortcut

    def put_nowait(self, event: dict[str, Any]) -> None:
        text = event.get("text")
        if not (text and self.queue.empty() and self.shortcut.take(text)):
            self.queue.put_nowait(event)


class _Server(server.Server):  # type: ignore[misc]
    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        shortcut = Shortcut()
        scope = scope | {"extensions": {EXTENSION: shortcut}}
        if scope["type"] == "http" and not isinstance(protocol.content, BytesIO):
            scope[_BODY_FILE], protocol.content = protocol.content, BytesIO()
        if scope["type"] == "http":
            scope[_CHANNEL] = protocol.channel
        queue = super().create_application(protocol, scope)
        return queue and _Inbox(queue, shortcut)


async def _with_paced_body(application: Any, scope: Any, receive: Any, send: Any) -> None:
    """Gives a large body to the application in pieces, so that calls can run in between.

    Twisted has stored the body in a file, and Daphne would read the whole file into memory at once.
    """
    if (file := scope.pop(_BODY_FILE, None)) is None:
        await application(scope, receive, send)
        return

    async def receive_piece() -> Any:
        await asyncio.sleep(0)
        if piece := file.read(PIECE_BYTES):
            return {"type": "http.request", "body": piece, "more_body": True}
        return await receive()  # Daphne has queued an empty last piece.

    with file:
        await application(scope, receive_piece, send)


async def _with_paced_response(application: Any, scope: Any, receive: Any, send: Any) -> None:
    """Has a streamed response wait for a slow client, and drops its connection if it fails.

    Daphne would buffer all of it. After a failure it would leave the client waiting for ever.
    """
    channel, is_streaming = scope.pop(_CHANNEL, None), False

    async def send_piece(message: Any) -> None:
        nonlocal is_streaming
        await send(message)
        if is_streaming := message.get("more_body", False):
            await channel.has_room.wait()

    try:
        await application(scope, receive, send_piece if channel else send)
    except Exception:
        if not is_streaming:
            raise
        logger.exception("A response failed after it had begun")
        channel.loseConnection()


async def listen(listener: socket.socket, application: Any) -> Callable[[], object]:
    """Starts serving `application`, and returns a function that stops accepting connections."""
    # Daphne requires an endpoint, but its endpoints cannot adopt an IPv6 socket. So it gets a
    # placeholder, and the socket is adopted below.
    daphne = _Server(
        partial(_with_paced_response, partial(_with_paced_body, application)),
        endpoints=["unused"],
        ping_interval=NEVER_SECONDS,
        websocket_max_message_size=MESSAGE_BYTES,
        websocket_max_frame_size=MESSAGE_BYTES,
    )
    daphne.endpoints, daphne.abort_start = [], True
    daphne.run()  # With `abort_start`, this only sets Daphne up and returns.
    daphne.http_factory.protocol, daphne.ws_factory.protocol = _Http, _WebSocket
    server.reactor.startRunning(installSignalHandlers=False)
    port = server.reactor.adoptStreamPort(listener.fileno(), listener.family, daphne.http_factory)
    listener.close()  # Twisted has duplicated the descriptor.
    return lambda: port.stopListening()
