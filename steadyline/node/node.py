"""The life of one web process."""

import asyncio
import ctypes
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial
from typing import Any
from uuid import uuid4

from django.db import Error
from django.utils import timezone

from alerts.watchdog.watchdog import Watchdog
from bridge.agents.cache import AgentCache
from bridge.conditions import Kind
from bridge.realtime.pool import Pool
from bridge.runtime.drain import drain
from bridge.runtime.rescue import Rescuer
from bridge.runtime.router import Mode, Router
from common import http_client
from common.db import QueryThreads
from monitoring import nodes
from monitoring.figures.current import BYTES_PER_MB
from monitoring.ingest.heartbeat import Heartbeat
from monitoring.ingest.spool import Spool
from monitoring.ingest.writer import Writer
from monitoring.repair.dead_nodes import calls_that_are_over
from steadyline.asgi import create_application
from steadyline.config import Config
from steadyline.launcher.link import REPLACED, NodeLink
from steadyline.node.jobs import keep_running
from steadyline.node.successors import Successors

logger = logging.getLogger(__name__)

# How long a new node waits for the agents from Postgres, without a cache of them and with one.
FIRST_AGENTS_SECONDS, CACHED_AGENTS_SECONDS = 5.0, 0.5
HEAP_CHECK_SECONDS = 10.0
SAY_ALIVE_SECONDS = 0.5
REPLACEMENT_SECONDS = 30.0
RESTART_ME_STATUS = 75

# Starts serving an application, and returns a function that stops accepting connections.
Listen = Callable[[Any], Awaitable[Callable[[], object]]]


class Node:
    def __init__(self, config: Config, launcher: NodeLink | None) -> None:
        self._config = config
        self._launcher = launcher
        self._id = uuid4().hex[:12]
        self._status = 0
        self._stopping = asyncio.Event()
        self._replaced = asyncio.Event()
        self._writer = Writer(Spool(config.home.path / "spool"))
        self._agent_cache = AgentCache(config.home.path / "agents.json")
        self._pool = Pool(config.providers, config.spare_sessions)
        self._router = Router(
            self._id,
            config.account,
            self._pool,
            http_client.client(),
            self._agent_cache,
            self._writer.record,
            config.most_calls,
        )
        self._heartbeat = Heartbeat(self._id, self._router, self._pool, self._writer)
        self._successors = Successors(self._id, self._router.peers)

    async def run(self, listen: Listen) -> int:
        """Returns the exit status, once the calls have gone and their records are safe."""
        self._take_signals()
        router = self._router
        self._writer.start()
        self._agent_cache.start()
        router.mode = Mode.STARTING
        tasks = [asyncio.create_task(keep_running(job, self._make_way)) for job in self._jobs()]
        tasks.append(asyncio.create_task(self._inherit_refusals()))
        application = create_application(router)
        seconds = CACHED_AGENTS_SECONDS if self._agent_cache.is_loaded else FIRST_AGENTS_SECONDS
        await asyncio.to_thread(self._agent_cache.refreshed.wait, seconds)
        stop_accepting = cache(await listen(application))  # Twisted cannot be told twice
        # What start-up made lives for ever. Walking it in each full collection would stall calls.
        gc.freeze()
        # The loop gives up the GIL at each read and write. While a thread renders a page, it would
        # wait 5 ms to get it back every time.
        sys.setswitchinterval(0.0002)
        gc.enable()
        # It goes on until the process ends, so that a slow exit is not taken for a freeze.
        self._saying_alive = asyncio.create_task(self._say_alive())
        becoming_ready = asyncio.create_task(self._become_ready())
        await asyncio.sleep(0)  # a node that has its agents is ready before it says so
        Watchdog(self._config.home.path, self._heartbeat.name).start()
        logger.info(
            "node=%s in process %d takes calls for %s",
            self._id,
            os.getpid(),
            self._config.public_url,
        )

        await self._stopping.wait()
        becoming_ready.cancel()
        if self._launcher and not self._replaced.is_set():
            await self._await_replacement(self._launcher)
        if self._replaced.is_set():
            stop_accepting()
        self._set_ready(False)
        logger.info("node=%s is leaving, with %d calls", self._id, len(router.carried()))
        await drain(router, self._config.drain_seconds, self._another_is_ready, stop_accepting)

        for task in tasks:
            task.cancel()
        self._say_how_it_is(stopped=True)
        await asyncio.to_thread(self._writer.stop)
        await self._pool.closed()
        return self._status

    def _jobs(self) -> Iterator[Callable[[], Awaitable[None]]]:
        router, config = self._router, self._config
        yield self._heartbeat.run
        yield self._watch_heap
        yield router.fence.run
        yield partial(self._pool.run, self._agent_cache.agents)
        yield partial(router.ownership.run, router.runners, router.hear)
        if config.redis_url:
            yield partial(router.peers.run, config.redis_url, router.hear_peer)
        if config.account.sid:
            rescuer = Rescuer(self._id, router.control, router.peers, calls_that_are_over)
            yield partial(rescuer.run, lambda: router.mode is Mode.SERVING)

    async def _become_ready(self) -> None:
        """Waits for the agents. Without them it would turn away callers whom a peer could serve."""
        if not self._agent_cache.is_loaded:
            logger.warning("node=%s is not ready until Postgres has given it the agents", self._id)
        while not self._agent_cache.is_loaded:
            await asyncio.to_thread(self._agent_cache.refreshed.wait, 1.0)
        self._router.mode = Mode.SERVING
        self._set_ready(True)

    async def _say_alive(self) -> None:
        while self._launcher:
            self._launcher.say_alive()
            await asyncio.sleep(SAY_ALIVE_SECONDS)

    def _take_signals(self) -> None:
        """They are ours, because either server would drop every socket at once."""

        def replaced() -> None:
            self._replaced.set()
            self._stopping.set()

        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, self._stopping.set)
        loop.add_signal_handler(REPLACED, replaced)

    def _set_ready(self, ready: bool) -> None:
        self._heartbeat.ready = ready
        self._say_how_it_is()
        if ready and self._launcher:
            self._launcher.say_ready()

    def _say_how_it_is(self, stopped: bool = False) -> None:
        try:
            self._heartbeat.heartbeat(stopped)
        except Exception:  # it may be leaving for this very reason, and its calls come first
            logger.exception("node=%s could not record its state", self._id)

    async def _await_replacement(self, launcher: NodeLink) -> None:
        """It goes on serving meanwhile. A launcher that is itself stopping has hung up."""
        for _ in range(round(REPLACEMENT_SECONDS / 0.1)):
            if self._replaced.is_set() or not launcher.ask_for_replacement():
                return
            await asyncio.sleep(0.1)

    async def _watch_heap(self) -> None:
        limit_mb = self._config.heap_limit_mb
        while not self._stopping.is_set():
            await asyncio.sleep(HEAP_CHECK_SECONDS)
            await asyncio.to_thread(_release_free_memory)
            if (heap_mb := self._heartbeat.heap_bytes / BYTES_PER_MB) > limit_mb:
                logger.warning("node=%s has %d MB of heap, over %d", self._id, heap_mb, limit_mb)
                self._make_way()

    def _make_way(self) -> None:
        """Under `up` it serves until its replacement is ready: a sick node is better than none."""
        if self._stopping.is_set():
            return
        if not (self._launcher and self._launcher.ask_for_replacement()):
            self._status = RESTART_ME_STATUS
            self._stopping.set()

    async def _inherit_refusals(self) -> None:
        """Only a call reveals a refused configuration, so a restart would pass for a cure."""

        def ask() -> set[str]:
            self._agent_cache.refreshed.wait()
            refusals = nodes.conditions(Kind.REFUSED, timezone.now() - timedelta(hours=1))
            return {each.agent_name for each in refusals}

        with suppress(Error):
            refused = await QueryThreads("refusals").run(ask)
            for name, profile in self._agent_cache.agents().items():
                for route in self._pool.routes(profile.model) if name in refused else ():
                    route.try_out(profile)

    async def _another_is_ready(self) -> bool | None:
        """Whether another node could take the calls, or None if that is not known.

        While the launcher runs, the answer is never False, because it is starting a successor.
        """
        if self._launcher and self._launcher.is_open():
            return self._replaced.is_set() or await self._successors.any_is_ready() or None
        return await self._successors.any_is_ready()


def _release_free_memory() -> None:
    """Calls leave holes in glibc's heap, which it keeps: about 1 MB for each 2,000 calls."""
    with suppress(AttributeError):  # other C libraries lack this
        ctypes.CDLL(None).malloc_trim(0)
