"""Opens the TCP connection to a provider."""

import asyncio
import socket
import time
from collections.abc import Sequence
from functools import lru_cache

from aiohappyeyeballs import AddrInfoType, start_connection

NEXT_ADDRESS_AFTER_SECONDS = 0.25


async def dial(host: str, port: int) -> socket.socket:
    """Races the host's addresses, so that one unresponsive address cannot use up the attempt."""
    lookup = _look_up(asyncio.get_running_loop(), host, port, int(time.monotonic()))
    addresses = await asyncio.shield(lookup)
    return await start_connection(addresses, happy_eyeballs_delay=NEXT_ADDRESS_AFTER_SECONDS)


@lru_cache(maxsize=4)
def _look_up(
    loop: asyncio.AbstractEventLoop, host: str, port: int, second: int
) -> asyncio.Task[Sequence[AddrInfoType]]:
    """Starts a DNS lookup, which is cached for the current `second`.

    Calls that recover together share the lookup. Otherwise they would queue for the loop's few
    threads.
    """
    return loop.create_task(loop.getaddrinfo(host, port, type=socket.SOCK_STREAM))
