"""The life of a node's pages process, which serves the pages, the admin, the API and live feeds."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from common import db
from dashboard import concurrency
from steadyline.asgi import pages_application
from steadyline.config import Config
from steadyline.node import memory
from steadyline.node.servers import guard
from steadyline.node.supervision import Supervision

# On a core that it shares with the calls, this leaves the pages about a tenth of the time. At the
# lowest priority they would go dark just when an overloaded node needs looking at.
NICENESS = 10
# A process that leaves must have had no request for this long. Its last ones may be on their way to
# it, and its last answers on their way out.
QUIET_SECONDS = 0.25


class PagesProcess:
    def __init__(
        self, config: Config, supervision: Supervision, serve: Callable[[object], None]
    ) -> None:
        self._config = config
        self._supervision = supervision
        self._serve = serve
        self._requests = 0

    async def run(self) -> None:
        """Serves until it is told to leave, and then lets its requests finish.

        Live feeds are simply cut at the end, because their clients reconnect.
        """
        os.nice(NICENESS)  # Threads inherit this, so it comes before the first is started.
        db.use_pool(concurrency.MOST_CONNECTIONS)
        self._serve(pages_application(self._counted))
        memory.tune_interpreter()
        limit_mb = self._config.heap_limit_mb
        watching = asyncio.create_task(memory.watch_heap("pages", limit_mb, self._supervision))
        self._supervision.start_keepalives()
        self._supervision.report_ready()
        await self._supervision.wait_until_leaving()
        watching.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._fall_quiet(), self._config.drain_seconds + QUIET_SECONDS)

    async def _fall_quiet(self) -> None:
        while True:
            was_busy = self._is_busy()
            await asyncio.sleep(QUIET_SECONDS)
            if not (was_busy or self._is_busy()):
                return

    def _is_busy(self) -> bool:
        return self._requests > 0 or guard.is_receiving()

    def _counted(self, application: Any) -> Any:
        async def counted(scope: Any, receive: Any, send: Any) -> None:
            self._requests += 1
            try:
                await application(scope, receive, send)
            finally:
                self._requests -= 1

        return counted
