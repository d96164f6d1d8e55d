"""Serves HTTP with Daphne, behind the guard."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any

from daphne import http_protocol, ws_protocol  # noqa: F401 (It is slow to load after a fork.)
from twisted.internet import asyncioreactor
from twisted.web import http

from steadyline.node.servers.body_limits import Head
from steadyline.node.servers.guard import Guard

logger = logging.getLogger(__name__)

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
            self.requests[-1].requestHeaders.removeHeader(b"Upgrade")  # Only picows upgrades.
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


async def _with_paced_body(application: Any, scope: Any, receive: Any, send: Any) -> None:
    """Gives a large body to the application in pieces, so that it is never whole in memory.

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
    channel, is_streaming = scope.pop(_CHANNEL), False

    async def send_piece(message: Any) -> None:
        nonlocal is_streaming
        await send(message)
        if is_streaming := message.get("more_body", False):
            await channel.has_room.wait()

    try:
        await application(scope, receive, send_piece)
    except Exception:
        if not is_streaming:
            raise
        logger.exception("A response failed after it had begun")
        channel.loseConnection()


def start(application: Any) -> Callable[[socket.socket], None]:
    """Sets Daphne up on the running event loop, and returns a function that serves a connection."""
    asyncioreactor.install(asyncio.get_running_loop())  # type: ignore[no-untyped-call]
    from daphne import server  # Imported any earlier, it would install a loop of its own.

    class Server(server.Server):  # type: ignore[misc]
        def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
            if not isinstance(protocol.content, BytesIO):
                scope[_BODY_FILE], protocol.content = protocol.content, BytesIO()
            scope[_CHANNEL] = protocol.channel
            return super().create_application(protocol, scope)

    paced = partial(_with_paced_response, partial(_with_paced_body, application))
    daphne = Server(paced, endpoints=["unused"])  # It requires an endpoint, but listens on none.
    daphne.endpoints, daphne.abort_start = [], True
    daphne.run()  # With `abort_start`, this only sets Daphne up and returns.
    daphne.http_factory.protocol = _Http
    server.reactor.startRunning(installSignalHandlers=False)

    def serve(connection: socket.socket) -> None:
        # Twisted duplicates the descriptor, and fails if the client has already gone.
        with connection, suppress(OSError):
            descriptor, family = connection.fileno(), connection.family
            server.reactor.adoptStreamConnection(descriptor, family, daphne.http_factory)

    return serve
