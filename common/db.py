"""Runs queries for the event loop.

Not on the loop's own threads: a frozen Postgres would take them all, and calls need them to look up
the provider, the tools and Twilio.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from channels.db import database_sync_to_async

T = TypeVar("T")

_THREADS = ThreadPoolExecutor(6, "queries")
_URGENT_THREAD = ThreadPoolExecutor(1, "urgent-queries")


async def query(work: Callable[[], T], urgent: bool = False) -> T:
    """One that calls depend on is `urgent`, and does not queue behind the dashboard's."""
    threads = _URGENT_THREAD if urgent else _THREADS
    result: T = await database_sync_to_async(work, thread_sensitive=False, executor=threads)()
    return result
