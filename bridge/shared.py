"""The shared state of calls, as the event loop sees it: every wait has a short deadline."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import TypeVar

from django.db import Error, close_old_connections

from bridge import state_table
from bridge.state_table import News, State

logger = logging.getLogger(__name__)

DEADLINE_SECONDS = 0.5
PATIENT_SECONDS = 3.0
POLL_SECONDS = 1.0
BATCH_SECONDS = 0.02
# What is not urgent waits this long, so that a busy node writes a few large batches.
LEISURE_SECONDS = 0.25
MOST_PENDING = 5000
# Once Postgres is back, other nodes may need this long to connect and write what they hold.
CATCH_UP_SECONDS = 10.0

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
        self._asking: dict[asyncio.Future[dict[str, State]], str] = {}
        self._reading: asyncio.Task[None] | None = None
        self._let_down = False
        self._erased: set[str] = set()
        self._polled_at = self._caught_up_at = 0.0
        self._writer = ThreadPoolExecutor(1, "state-writer")
        self._reader = ThreadPoolExecutor(1, "state-reader")

    @property
    def is_well(self) -> bool:
        """Known only while there are calls to poll for."""
        return time.monotonic() < self._polled_at + 2.5 * POLL_SECONDS

    @property
    def may_be_behind(self) -> bool:
        return time.monotonic() < self._caught_up_at

    def put(self, state: State, urgent: bool = True) -> None:
        self._states[state.sid] = state
        if len(self._states) > MOST_PENDING:
            del self._states[next(iter(self._states))]
        if urgent:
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

    async def read(self, sid: str, patient: bool = False) -> State | None:
        """Calls that ask at the same time share one query. A call whose context is at stake may
        be patient with a Postgres that is only busy, but not once it has let a reader down."""
        answer: asyncio.Future[dict[str, State]] = asyncio.get_running_loop().create_future()
        self._asking[answer] = sid
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._answer_readers())
        patient = patient and not self._let_down
        try:
            states = await asyncio.wait_for(
                answer, PATIENT_SECONDS if patient else DEADLINE_SECONDS
            )
        except (Error, TimeoutError) as error:
            self._let_down |= patient
            logger.warning("call=%s could not read its shared state: %s", sid, type(error).__name__)
            raise UnreachableError from None
        finally:
            del self._asking[answer]
        return states.get(sid)

    async def run(self, sids: Collection[str], hear: Callable[[News], None]) -> None:
        """Writes, and asks for news of the calls in `sids`, until it is cancelled."""
        away = False
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._work.wait(), LEISURE_SECONDS)
            self._work.clear()
            try:
                await self._write()
                next_pass_at = time.monotonic() + BATCH_SECONDS + LEISURE_SECONDS
                if sids and next_pass_at >= self._polled_at + POLL_SECONDS:
                    found = await self._poll(list(sids))
                    self._erased = {news.sid for news in found if news.erased}
                    for news in found:
                        hear(news)
                    self._polled_at = time.monotonic()
                away = False
            except Error as error:
                if not away:
                    logger.warning("Checkpoints wait in memory, for lack of Postgres: %r", error)
                away, self._caught_up_at = True, time.monotonic() + CATCH_UP_SECONDS
            await asyncio.sleep(POLL_SECONDS / 4 if away else BATCH_SECONDS)

    async def _answer_readers(self) -> None:
        while waiting := {answer: sid for answer, sid in self._asking.items() if not answer.done()}:
            settle: Callable[[asyncio.Future[dict[str, State]]], None]
            try:
                states = await _on(self._reader, partial(state_table.read, set(waiting.values())))
                self._let_down = False
                settle = methodcaller("set_result", states)
            except Error as error:
                settle = methodcaller("set_exception", error)
            for answer in waiting:
                if not answer.done():
                    settle(answer)

    async def _poll(self, sids: list[str]) -> list[News]:
        return await _on(self._writer, lambda: state_table.poll(self._node_id, sids, time.time()))

    async def _write(self) -> None:
        """What fails stays pending, and so does what changes while it is being written."""
        states, news = list(self._states.values()), list(self._news)
        committed, self._committed = self._committed, asyncio.Event()
        if states or news:
            await _on(
                self._writer, lambda: state_table.write(self._node_id, states, news, self._erased)
            )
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
