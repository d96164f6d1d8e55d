"""Keeps a node's background jobs going. Without one it would look well, and yet keep no
checkpoints or spares."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

logger = logging.getLogger(__name__)

RESTART_SECONDS = 2.0
# A job that fails sooner than this would fail in a new node too, and calls would move for ever.
PROVEN_SECONDS = 600.0


async def keep_running(
    job: Callable[[], Awaitable[None]], replace_node: Callable[[], None]
) -> None:
    """Restarts it after a crash. If it had worked for long, and crashes again, the fault may lie in
    the node's state."""
    began_at, first_crash_at = time.monotonic(), None
    while True:
        try:
            return await job()
        except Exception:
            logger.exception("A background job has crashed, and is restarted")
        if first_crash_at is None:
            first_crash_at = time.monotonic()
        elif first_crash_at - began_at >= PROVEN_SECONDS:
            replace_node()
        await asyncio.sleep(RESTART_SECONDS)
