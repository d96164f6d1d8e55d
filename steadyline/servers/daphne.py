"""Daphne, with the shortcut for frames. Importing this joins Twisted to the running loop."""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from twisted.internet import asyncioreactor

from bridge.twilio.shortcut import EXTENSION, Shortcut

asyncioreactor.install(asyncio.get_running_loop())  # type: ignore[no-untyped-call]

from autobahn.twisted import websocket  # noqa: E402
from daphne import server  # noqa: E402

# Autobahn colours in a debug line for each frame, logged or not. That is 5% of a call's cost.
vars(websocket).update(hltype=id, hlval=str)

NEVER_SECONDS = 10**9


@dataclass
class _Inbox:
    queue: asyncio.Queue[dict[str, Any]]
    shortcut: Shortcut

    def put_nowait(self, event: dict[str, Any]) -> None:
        text = event.get("text")
        if not (text and self.queue.empty() and self.shortcut.take(text)):
            self.queue.put_nowait(event)


class _Server(server.Server):  # type: ignore[misc]
    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        shortcut = Shortcut()
        queue = super().create_application(protocol, scope | {"extensions": {EXTENSION: shortcut}})
        return queue and _Inbox(queue, shortcut)


async def listen(listener: socket.socket, application: Any) -> Callable[[], object]:
    # Daphne insists on an endpoint, but its own cannot adopt an IPv6 socket.
    daphne = _Server(application, endpoints=["unused"], ping_interval=NEVER_SECONDS)
    daphne.endpoints, daphne.abort_start = [], True
    daphne.run()  # sets itself up, and returns
    server.reactor.startRunning(installSignalHandlers=False)
    port = server.reactor.adoptStreamPort(listener.fileno(), listener.family, daphne.http_factory)
    listener.close()  # Twisted has a copy of its own
    return lambda: port.stopListening()
