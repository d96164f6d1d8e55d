"""Tunes the interpreter for carrying audio, and watches a process's heap."""

import asyncio
import ctypes
import gc
import logging
import sys
from contextlib import suppress

from monitoring.figures.definitions import BYTES_PER_MB
from monitoring.ingest.heartbeat import heap_bytes
from steadyline.node.supervision import Supervision

logger = logging.getLogger(__name__)

HEAP_CHECK_SECONDS = 10.0


def tune_interpreter() -> None:
    """Shortens the pauses that Python itself causes. Call it once start-up is over."""
    # The objects made at start-up live for ever, and walking them in each full collection would
    # stall calls.
    gc.freeze()
    # The event loop releases the GIL at each read and write. While another thread is busy, the
    # loop would by default wait 5 ms to get it back every time.
    sys.setswitchinterval(0.0002)


async def watch_heap(name: str, limit_mb: float, supervision: Supervision) -> None:
    """Has the process replaced whenever its heap is found to be over the limit."""
    while not supervision.is_leaving:
        await asyncio.sleep(HEAP_CHECK_SECONDS)
        await asyncio.to_thread(_release_free_memory)
        if (heap_mb := heap_bytes() / BYTES_PER_MB) > limit_mb:
            logger.warning("The %s process has %d MB of heap, over %d", name, heap_mb, limit_mb)
            supervision.request_replacement()


def _release_free_memory() -> None:
    """Gives glibc's free memory back to the system. 2,000 calls leave about 1 MB of it."""
    with suppress(AttributeError):  # Other C libraries have no `malloc_trim`.
        ctypes.CDLL(None).malloc_trim(0)
