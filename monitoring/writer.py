"""Takes a node's records off the audio path and stores them in batches."""

import logging
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from django.db import Error, close_old_connections

from monitoring.records import AnyRecord
from monitoring.spool import Spool
from monitoring.store import store

logger = logging.getLogger(__name__)

QUEUE_LIMIT = 50_000
BATCH_RECORDS = 500
BATCH_SECONDS = 0.2
STORE_SECONDS = 0.5  # until then a batch is only in memory, where a crash would lose it
STOP_SECONDS = 10.0


class Writer:
    """One thread gathers batches, and another talks to Postgres. A frozen Postgres can hold the
    second for ever, so the first waits only so long for it before it turns to the spool."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._queue: deque[AnyRecord] = deque()
        self._overflowed = 0  # counted on the event loop
        self._unstored = 0  # counted on the gathering thread
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="records", daemon=True)
        self._database = ThreadPoolExecutor(1, "records-postgres")
        self._storing: Future[int] | None = None
        self._away = False

    @property
    def dropped(self) -> int:
        return self._overflowed + self._unstored

    def record(self, record: AnyRecord) -> None:
        """Never waits."""
        if len(self._queue) < QUEUE_LIMIT:
            self._queue.append(record)
        else:
            self._overflowed += 1

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Returns once every record is in Postgres or in the spool."""
        self._stopping.set()
        self._thread.join(STOP_SECONDS)

    def flush(self) -> None:
        while self._queue:
            batch = [self._queue.popleft() for _ in range(min(len(self._queue), BATCH_RECORDS))]
            if not self._try_to_store(batch):
                try:
                    self._spool.add(batch)
                except OSError as error:
                    self._unstored += len(batch)
                    logger.error("Dropped %d records: %s", len(batch), error)

    def replay(self) -> None:
        try:
            paths, records = self._spool.oldest(BATCH_RECORDS)
            if paths and self._try_to_store(records):
                for path in paths:
                    path.unlink(missing_ok=True)
        except OSError as error:
            logger.error("Could not replay the spool: %s", error)

    def _run(self) -> None:
        while not self._stopping.wait(BATCH_SECONDS):
            self.flush()
            # While Postgres is away, new records are enough to find out when it is back.
            if not self._away:
                self.replay()
        self.flush()

    def _try_to_store(self, records: list[AnyRecord]) -> bool:
        if self._storing is not None and not self._storing.done():
            return False
        self._storing = self._database.submit(_store, records)
        try:
            self._unstored += self._storing.result(STORE_SECONDS)
        except (Error, TimeoutError) as error:
            if not self._away:
                logger.warning("Postgres is away, so records go to the spool: %r", error)
            self._away = True
        else:
            if self._away:
                logger.info("Postgres is back")
            self._away = False
        return not self._away


def _store(records: list[AnyRecord]) -> int:
    try:
        return store(records)
    finally:
        close_old_connections()
