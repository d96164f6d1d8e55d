"""Keeps a node's background jobs running.

If a job died unnoticed, the node would look healthy, but might stop saving checkpoints or keeping
spares.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

logger = logging.getLogger(__name__)

RESTART_SECONDS = 2.0
# A job that first crashes sooner than this would crash in a new node too. Replacing the node would
# then only move its calls again and again.
PROVEN_SECONDS = 600.0


async def keep_running(
    job: Callable[[], Awaitable[None]], replace_node: Callable[[], None]
) -> None:
    """Runs a job, and restarts it after each crash.

    If the job had worked for a long time and then crashes twice, the fault may lie in the node's
    state, so the node is replaced as well.
    """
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
