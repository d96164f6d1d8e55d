"""The shared state of calls, as the event loop sees it: no wait is longer than half a second."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from django.db import Error, close_old_connections

from bridge import state_table
from bridge.state_table import News, State

logger = logging.getLogger(__name__)

DEADLINE_SECONDS = 0.5
POLL_SECONDS = 1.0
BATCH_SECONDS = 0.02
MOST_PENDING = 5000

T = TypeVar("T")


class UnreachableError(Exception):
    pass


class Shared:
    def __init__(self, node_id: str) -> None:
        self._node_id = node_id
        self._states: dict[str, State] = {}  # only the latest of each call waits to be written
        self._news: deque[News] = deque(maxlen=MOST_PENDING)
        self._committed = asyncio.Event()  # of the batch that is being gathered
        self._work = asyncio.Event()
        # Apart, so that a writer stuck on a frozen Postgres keeps no reader waiting behind it.
        self._writer = ThreadPoolExecutor(1, "state-writer")
        self._readers = ThreadPoolExecutor(3, "state-reader")

    def put(self, state: State) -> None:
        self._states[state.sid] = state
        if len(self._states) > MOST_PENDING:
            del self._states[next(iter(self._states))]
        self._work.set()

    def tell(self, news: News) -> None:
        self._news.append(news)
        self._work.set()

    async def commit(self, seconds: float = DEADLINE_SECONDS) -> bool:
        """Whether all that has been put so far reached Postgres in time."""
        self._work.set()
        try:
            await asyncio.wait_for(self._committed.wait(), seconds)
        except TimeoutError:
            return False
        return True

    async def read(self, sid: str) -> State | None:
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                return await _on(self._readers, lambda: state_table.read(sid))
        except (Error, TimeoutError):
            raise UnreachableError from None

    async def run(self, sids: Collection[str], hear: Callable[[News], None]) -> None:
        """Writes, and asks for news of the calls in `sids`, until it is cancelled."""
        poll_at, away = 0.0, False
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._work.wait(), POLL_SECONDS)
            self._work.clear()
            try:
                await self._write()
                if sids and time.monotonic() >= poll_at:
                    poll_at = time.monotonic() + POLL_SECONDS * 0.9
                    for news in await self._poll(list(sids)):
                        hear(news)
                away = False
            except Error as error:
                if not away:
                    logger.warning("Checkpoints wait in memory, for lack of Postgres: %r", error)
                away = True
            await asyncio.sleep(POLL_SECONDS / 4 if away else BATCH_SECONDS)

    async def _poll(self, sids: list[str]) -> list[News]:
        return await _on(self._writer, lambda: state_table.poll(self._node_id, sids, time.time()))

    async def _write(self) -> None:
        """What fails stays pending, and so does what changes while it is being written."""
        states, news = list(self._states.values()), list(self._news)
        committed, self._committed = self._committed, asyncio.Event()
        if states or news:
            await _on(self._writer, lambda: state_table.write(self._node_id, states, news))
        for state in states:
            if self._states.get(state.sid) is state:
                del self._states[state.sid]
        for each in news:
            if self._news and self._news[0] is each:
                self._news.popleft()
        committed.set()


async def _on(threads: ThreadPoolExecutor, function: Callable[[], T]) -> T:
    def then_release() -> T:
        try:
            return function()
        finally:
            close_old_connections()

    return await asyncio.get_running_loop().run_in_executor(threads, then_release)
