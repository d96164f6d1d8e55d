"""The shared state of calls, as the event loop sees it: every wait has a short deadline."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from django.db import Error

from bridge.ownership import queries
from bridge.ownership.staleness import CATCH_UP_SECONDS
from bridge.ownership.state import CallUpdate, SharedState
from common.db import QueryThreads

logger = logging.getLogger(__name__)

DEADLINE_SECONDS = 0.5
PATIENT_SECONDS = 3.0
POLL_SECONDS = 1.0
BATCH_SECONDS = 0.02
# What is not urgent waits this long, so that a busy node writes a few large batches.
LEISURE_SECONDS = 0.25
MOST_PENDING = 5000
REREAD_SECONDS = 0.1


class UnreachableError(Exception):
    pass


class OwnershipStore:
    def __init__(self, node_id: str) -> None:
        self.node_id = node_id
        self._states: dict[
            str, SharedState
        ] = {}  # only the latest of each call waits to be written
        self._news: deque[CallUpdate] = deque(maxlen=MOST_PENDING)
        self._commits: set[asyncio.Event] = set()  # one for each caller of `commit` who waits
        self._work = asyncio.Event()
        self._asking: dict[asyncio.Future[dict[str, SharedState]], str] = {}
        self._reading: asyncio.Task[None] | None = None
        self._let_down = False
        self._erased: set[str] = set()
        self._polled_at = self._caught_up_at = 0.0
        self._writer = QueryThreads("state-writer")
        self._reader = QueryThreads("state-reader")

    @property
    def is_well(self) -> bool:
        """Whether Postgres has answered a recent poll. A node without calls makes no polls."""
        return time.monotonic() < self._polled_at + 2.5 * POLL_SECONDS

    @property
    def may_be_behind(self) -> bool:
        """Whether Postgres has failed so recently that other nodes' writes may be missing."""
        return time.monotonic() < self._caught_up_at

    def unwritten(self, sid: str) -> SharedState | None:
        """Returns this node's latest state of a call, if that has not yet reached Postgres."""
        return self._states.get(sid)

    def unwritten_endings(self) -> dict[str, int]:
        """Returns the last stream of each call that has left this node without Postgres knowing."""
        return {sid: state.stream for sid, state in self._states.items() if not state.checkpoint}

    def put(self, state: SharedState, urgent: bool = True) -> None:
        self._states[state.sid] = state
        if len(self._states) > MOST_PENDING:
            del self._states[next(iter(self._states))]
        if urgent:
            self._work.set()

    def tell(self, news: CallUpdate) -> None:
        self._news.append(news)
        self._work.set()

    async def commit(self, seconds: float = DEADLINE_SECONDS) -> bool:
        """Waits for all that has been put so far to reach Postgres. False if time runs out."""
        if not (self._states or self._news):
            return True
        self._commits.add(committed := asyncio.Event())
        self._work.set()
        try:
            await asyncio.wait_for(committed.wait(), seconds)
        except TimeoutError:
            return False
        finally:
            self._commits.discard(committed)
        return True

    async def read(self, sid: str, patient: bool = False) -> SharedState | None:
        """Reads a call's state, or raises UnreachableError. Simultaneous reads share one query.

        A `patient` read waits longer, because the call's context is at stake. Once one has timed
        out, none is patient until Postgres answers again.
        """
        answer: asyncio.Future[dict[str, SharedState]] = asyncio.get_running_loop().create_future()
        self._asking[answer] = sid
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._answer_readers())
        patient = patient and not self._let_down
        try:
            states = await asyncio.wait_for(
                answer, PATIENT_SECONDS if patient else DEADLINE_SECONDS
            )
        except TimeoutError:
            self._let_down |= patient
            logger.warning("call=%s could not read its shared state from Postgres in time", sid)
            raise UnreachableError from None
        finally:
            del self._asking[answer]
        return states.get(sid)

    async def run(self, sids: Collection[str], hear: Callable[[CallUpdate], None]) -> None:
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
        """A read that fails is tried again, for as long as anybody waits for it."""
        while waiting := {answer: sid for answer, sid in self._asking.items() if not answer.done()}:
            read = partial(queries.read, set(waiting.values()))
            try:
                states = await self._reader.run(read)
            except Error:
                await asyncio.sleep(REREAD_SECONDS)
                continue
            self._let_down = False
            for answer in waiting:
                if not answer.done():
                    answer.set_result(states)

    async def _poll(self, sids: list[str]) -> list[CallUpdate]:
        return await self._writer.run(lambda: queries.poll(self.node_id, sids, time.time()))

    async def _write(self) -> None:
        """Writes what is pending. What fails, or changes meanwhile, waits for the next pass."""
        states, news = list(self._states.values()), list(self._news)
        commits = list(self._commits)
        if states or news:
            await self._writer.run(lambda: queries.write(self.node_id, states, news, self._erased))
        for state in states:
            if self._states.get(state.sid) is state:
                del self._states[state.sid]
        for each in news:
            if self._news and self._news[0] is each:
                self._news.popleft()
        for committed in commits:
            committed.set()
