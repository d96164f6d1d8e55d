"""Runs queries on threads, and takes Postgres' advisory locks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from django.db import close_old_connections, connection

T = TypeVar("T")


class QueryThreads:
    """Threads that are kept for one kind of query.

    A frozen Postgres holds every thread that asks it something. Each user therefore has its own,
    and the event loop's default threads stay free for the DNS lookups that calls need.
    """

    def __init__(self, name: str, count: int = 1) -> None:
        self._executor = ThreadPoolExecutor(count, name)

    async def run(self, query: Callable[[], T]) -> T:
        """Runs `query` for the event loop. Wrap this in `asyncio.timeout` to give it a deadline."""
        return await asyncio.get_running_loop().run_in_executor(
            self._executor, _run_and_release, query
        )

    def submit(self, query: Callable[[], T]) -> Future[T]:
        """Starts `query` for another thread, which gives it a deadline with `Future.result`."""
        return self._executor.submit(_run_and_release, query)


def _run_and_release(query: Callable[[], T]) -> T:
    """Runs `query`, and then gives the thread's connection back."""
    try:
        return query()
    finally:
        close_old_connections()


def end_transaction_if_idle(seconds: float) -> None:
    """Has Postgres end the present transaction if this process freezes, which frees its locks."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SET LOCAL idle_in_transaction_session_timeout = %s", [round(seconds * 1000)]
        )


def lock(name: str) -> None:
    """Waits for the lock of this name, and holds it until the transaction ends."""
    _advisory("pg_advisory_xact_lock", name)


def try_lock(name: str) -> bool:
    """Takes the lock of this name until the transaction ends. Returns False if it is taken."""
    return _advisory("pg_try_advisory_xact_lock", name)


def try_session_lock(name: str) -> bool:
    """Takes the lock of this name until the connection closes. Returns False if it is taken."""
    return _advisory("pg_try_advisory_lock", name)


def _advisory(function: str, name: str) -> bool:
    """Two releases run side by side in a deploy, so a lock's name and its hash never change."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(hashtext(%s))", [f"steadyline {name}"])
        return bool(cursor.fetchone()[0])
