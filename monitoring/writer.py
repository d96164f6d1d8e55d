"""Takes a node's records off the audio path and stores them in batches."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from django.db import Error, close_old_connections

from bridge.call.records import CallRecord, OutageRecord, ResetRecord, ToolRecord
from monitoring.records import AnyRecord
from monitoring.spool import Spool
from monitoring.store import store

logger = logging.getLogger(__name__)

QUEUE_LIMIT = 50_000
BATCH_RECORDS = 500
BATCH_SECONDS = 0.2
STORE_SECONDS = 0.5  # until then a batch is only in memory, where a crash would lose it
RETRY_SECONDS = 1.0
STOP_SECONDS = 10.0


class Writer:
    """One thread gathers batches, and another talks to Postgres. A frozen Postgres can hold the
    second for ever, so the first waits only so long for it before it turns to the spool."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._queue: deque[AnyRecord] = deque()
        self._overflowed = 0  # counted on the event loop
        self._unstored = 0  # counted on the gathering thread
        self._refused = 0  # counted on the other
        self._stopping = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="records", daemon=True)
        self._database = ThreadPoolExecutor(1, "records-postgres")
        self._storing: Future[bool] | None = None
        self._failed_at = 0.0

    @property
    def dropped(self) -> int:
        return self._overflowed + self._unstored + self._refused

    def record(self, record: AnyRecord) -> None:
        """Never waits."""
        if len(self._queue) < QUEUE_LIMIT:
            self._queue.append(record)
            if _is_urgent(record):
                self._wake.set()
        else:
            self._overflowed += 1

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Returns once every record is in Postgres or in the spool."""
        self._stopping = True
        self._wake.set()
        self._thread.join(STOP_SECONDS)

    def flush(self) -> None:
        while self._queue:
            batch = [self._queue.popleft() for _ in range(min(len(self._queue), BATCH_RECORDS))]
            if not self._try_to_store(batch):
                self._add_to_spool(batch)

    def replay(self) -> None:
        if self._is_busy() or time.monotonic() < self._failed_at + RETRY_SECONDS:
            return
        try:
            paths, records = self._spool.oldest(BATCH_RECORDS)
        except OSError as error:
            logger.error("Could not read the spool: %s", error)
            return
        if paths:
            self._try_to_store(records, paths)

    def _run(self) -> None:
        while not self._stopping:
            self._wake.wait(BATCH_SECONDS)
            self._wake.clear()
            # In this order, so that new records cannot starve the spool of a slow Postgres.
            for step in (self.replay, self.flush):
                try:
                    step()
                except Exception:  # if this thread ended, nothing more would be recorded
                    logger.exception("The writer of records failed")
        self.flush()

    def _add_to_spool(self, batch: list[AnyRecord]) -> None:
        try:
            self._spool.add(batch)
        except Exception as error:
            if isinstance(error, OSError) or len(batch) == 1:
                self._unstored += len(batch)
                logger.error("Dropped %d records: %s", len(batch), error)
                return
            for record in batch:  # one of them cannot be encoded
                self._add_to_spool([record])

    def _is_busy(self) -> bool:
        return self._storing is not None and not self._storing.done()

    def _try_to_store(self, records: list[AnyRecord], spooled: Sequence[Path] = ()) -> bool:
        if self._is_busy():
            return False
        self._storing = self._database.submit(self._store, records, spooled)
        try:
            return self._storing.result(STORE_SECONDS)
        except TimeoutError:
            return False

    def _store(self, records: list[AnyRecord], spooled: Sequence[Path]) -> bool:
        """Finishes its work even when nobody waits for it any more."""
        try:
            if spooled:
                self._store_spooled(records, spooled)
            else:
                self._refused += store(records)
        except Exception as error:
            if not self._failed_at:
                is_bug = not isinstance(error, Error | OSError)
                logger.warning("Records go to the spool for now: %r", error, exc_info=is_bug)
            self._failed_at = time.monotonic()
            return False
        finally:
            close_old_connections()
        self._failed_at = 0.0
        return True

    def _store_spooled(self, records: list[AnyRecord], paths: Sequence[Path]) -> None:
        """A record that brings out a bug must hold up no other. Its file waits for a fix."""
        stuck: list[AnyRecord] = []
        if not self._stores(records):
            stuck = [record for record in records if not self._stores([record])]
        if stuck:
            self._refused += len(stuck)
            logger.error("%d records in the spool cannot be stored by this release", len(stuck))
        for path in paths:
            if stuck:
                self._spool.set_aside(path)
            else:
                path.unlink(missing_ok=True)

    def _stores(self, records: list[AnyRecord]) -> bool:
        try:
            self._refused += store(records)
        except Error:
            raise
        except Exception:
            return False
        return True


def _is_urgent(record: AnyRecord) -> bool:
    """No other node would record these again, so a crash would leave the figures wrong."""
    if isinstance(record, CallRecord):
        return record.ended_at is not None
    return isinstance(record, OutageRecord | ResetRecord | ToolRecord)
