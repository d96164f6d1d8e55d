"""Runs queries on threads, and takes Postgres' advisory locks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from django.db import close_old_connections, connection

T = TypeVar("T")


class QueryThreads:
    """A thread pool that is reserved for one kind of query.

    A frozen Postgres blocks every thread that queries it. Each part of the product therefore has
    its own pool, and the event loop's default threads stay free for the DNS lookups that calls
    need.
    """

    def __init__(self, name: str, count: int = 1) -> None:
        self._executor = ThreadPoolExecutor(count, name)

    async def run(self, query: Callable[[], T]) -> T:
        """Runs `query` for the event loop. Wrap this in `asyncio.timeout` to give it a deadline."""
        return await asyncio.get_running_loop().run_in_executor(
            self._executor, _run_and_release, query
        )

    def submit(self, query: Callable[[], T]) -> Future[T]:
        """Starts `query` from ordinary code, which can set a deadline with `Future.result`."""
        return self._executor.submit(_run_and_release, query)


def _run_and_release(query: Callable[[], T]) -> T:
    """Runs `query`, and then gives the thread's connection back."""
    try:
        return query()
    finally:
        close_old_connections()


def end_transaction_if_idle(seconds: float) -> None:
    """Has Postgres end this transaction if it idles, so that a frozen process loses its locks."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SET LOCAL idle_in_transaction_session_timeout = %s", [round(seconds * 1000)]
        )


def lock(name: str) -> None:
    """Waits for the lock of this name, and holds it until the transaction ends."""
    _advisory("pg_advisory_xact_lock", name)


def try_lock(name: str) -> bool:
    """Takes the named lock until the transaction ends. Returns False if it is held elsewhere."""
    return _advisory("pg_try_advisory_xact_lock", name)


def try_session_lock(name: str) -> bool:
    """Takes the named lock until the connection closes. Returns False if it is held elsewhere."""
    return _advisory("pg_try_advisory_lock", name)


def _advisory(function: str, name: str) -> bool:
    """Calls one of Postgres' advisory lock functions.

    Two releases run side by side during a deploy, so a lock's name and its hash must never change.
    """
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(hashtext(%s))", [f"steadyline {name}"])
        return bool(cursor.fetchone()[0])


def skip_jit() -> None:
    """Keeps Postgres from compiling this transaction's queries, which outlasts running ours."""
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL jit = off")


def plan_short_queries() -> None:
    """Has Postgres plan this transaction's queries as ones that read few rows, which are in memory.

    By default it would compile them, start processes for them, or walk a whole table or index to
    save a few thousand look-ups.
    """
    with connection.cursor() as cursor:
        cursor.execute(
            "SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0; "
            "SET LOCAL random_page_cost = 1.1; SET LOCAL enable_mergejoin = off"
        )


def is_migrated() -> bool:
    """Returns whether every migration is applied, without which tables may not match models."""
    from django.db.migrations.executor import MigrationExecutor  # A node starts faster without it.

    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


def use_pool(most_connections: int) -> None:
    """Has this process's threads share a pool of connections. Call it before the first query.

    The pool stops reconnecting early, because its backoff would otherwise outlast a fault by
    minutes.
    """
    pool = {"min_size": 2, "max_size": most_connections, "timeout": 5, "reconnect_timeout": 3}
    connection.settings_dict["OPTIONS"]["pool"] = pool
