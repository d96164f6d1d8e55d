"""Runs a node under Daphne or uvicorn, on a socket that is already listening.

Neither server sends WebSocket pings. Each of our streams keeps itself alive and notices a dead
peer, and a server's pings would only hide a proxy's idle timeout from `proxycheck`.
"""

import asyncio
import importlib.util
import logging
import os
import resource
import socket
from collections.abc import Callable
from typing import Any

from steadyline.config import Config
from steadyline.errors import SetupError
from steadyline.launcher.link import NodeLink
from steadyline.node.node import Node

logger = logging.getLogger(__name__)


def check_installed(server: str) -> None:
    if server == "uvicorn" and not all(map(importlib.util.find_spec, ("uvicorn", "uvloop"))):
        raise SetupError("--server uvicorn needs Steadyline's `uvicorn` extra to be installed.")


def run(server: str, config: Config, listener: socket.socket, launcher: NodeLink | None) -> None:
    async def listen(application: Any) -> Callable[[], object]:
        # The server is imported this late so that the spares can connect in the meantime.
        module = importlib.import_module(f"{__name__}.{server}")
        stop_accepting: Callable[[], object] = await module.listen(listener, application)
        return stop_accepting

    async def live() -> None:
        """Runs the node, then exits without joining threads, which a frozen Postgres may block."""
        try:
            status = await Node(config, launcher).run(listen)
        except Exception:
            logger.exception("The node failed")
            status = 1
        logging.shutdown()
        os._exit(status)

    # A call takes two descriptors, and the usual soft limit is 1,024.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    (importlib.import_module("uvloop") if server == "uvicorn" else asyncio).run(live())
