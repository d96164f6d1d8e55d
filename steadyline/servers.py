"""Runs a node under Daphne or uvicorn, on a socket that is already listening."""

import asyncio
import importlib.util
import logging
import os
import socket
from collections.abc import Callable
from typing import Any

from steadyline.config import Config
from steadyline.errors import SetupError
from steadyline.launcher.link import NodeLink
from steadyline.node import Listen, Node

logger = logging.getLogger(__name__)

MESSAGE_LIMIT_BYTES = 1024 * 1024
# Every socket of ours keeps itself alive and notices a dead peer. The servers' own pings would only
# hide a proxy's idle timeout from `proxycheck`.
NEVER_SECONDS = 10**9


def run_daphne(config: Config, listener: socket.socket, launcher: NodeLink | None) -> None:
    async def listen(application: Any) -> Callable[[], object]:
        # Twisted joins the node's loop, and only now: the spares connect while it is imported.
        from twisted.internet import asyncioreactor

        asyncioreactor.install(asyncio.get_running_loop())  # type: ignore[no-untyped-call]
        from daphne.server import Server, reactor

        # Daphne insists on an endpoint, but its own cannot adopt an IPv6 socket.
        server = Server(application, endpoints=["unused"], ping_interval=NEVER_SECONDS)
        server.endpoints, server.abort_start = [], True
        server.run()  # sets itself up, and returns
        reactor.startRunning(installSignalHandlers=False)
        port = reactor.adoptStreamPort(listener.fileno(), listener.family, server.http_factory)
        listener.close()  # Twisted has a copy of its own
        return lambda: port.stopListening()

    asyncio.run(_live(config, launcher, listen))


def run_uvicorn(config: Config, listener: socket.socket, launcher: NodeLink | None) -> None:
    import uvicorn
    import uvloop

    tasks = []

    async def listen(application: Any) -> Callable[[], object]:
        options = uvicorn.Config(
            application,
            interface="asgi3",
            lifespan="off",
            ws="websockets-sansio",
            ws_max_size=MESSAGE_LIMIT_BYTES,
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            log_config=None,
            access_log=False,
        )
        options.load()
        server = uvicorn.Server(options)
        server.lifespan = options.lifespan_class(options)
        await server.startup([listener])
        tasks.append(asyncio.create_task(server.main_loop()))
        return server.servers[0].close

    uvloop.run(_live(config, launcher, listen))


SERVERS = {"daphne": run_daphne, "uvicorn": run_uvicorn}


def check_installed(server: str) -> None:
    if server == "uvicorn" and not all(map(importlib.util.find_spec, ("uvicorn", "uvloop"))):
        raise SetupError("--server uvicorn needs Steadyline's `uvicorn` extra to be installed.")


async def _live(config: Config, launcher: NodeLink | None, listen: Listen) -> None:
    """Exits without waiting for threads: one may be stuck for ever on a frozen Postgres."""
    try:
        status = await Node(config, launcher).run(listen)
    except Exception:
        logger.exception("The node failed")
        status = 1
    logging.shutdown()
    os._exit(status)
