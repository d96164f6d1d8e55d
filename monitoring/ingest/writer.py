"""Takes a node's records off the audio path and stores them in batches."""

import logging
import threading
import time
from collections import deque
from concurrent.futures import Future
from itertools import islice

from django.db import Error

from bridge.records import CallRecord, OutageRecord, ResetRecord, ToolRecord
from common.db import QueryThreads
from monitoring.ingest.spool import Replay, Spool
from monitoring.ingest.store import recency, store
from monitoring.records import AnyRecord

logger = logging.getLogger(__name__)

QUEUE_LIMIT = 50_000
HELD_LIMIT = 20_000
# Past either limit there is still this much room for calls' endings, as the figures need those.
ENDINGS_RESERVE = 10_000
BATCH_RECORDS = 500
# This and `STORE_SECONDS` add up to the second of records that a crash may lose.
BATCH_SECONDS = 0.5
# A batch goes to the spool if Postgres takes longer, because a crash would lose it from memory.
STORE_SECONDS = 0.5
# The shortest time between two batches, in which the urgent records of a mass outage gather.
URGENT_SECONDS = 0.05
# The time between two batches while the spool is being replayed.
REPLAY_SECONDS = 0.2
RETRY_SECONDS = 1.0
STOP_SECONDS = 10.0
LAST_TRIES_SECONDS = 5.0


class Writer:
    """Stores records in Postgres, or else in the spool, or else holds them in memory.

    One thread gathers batches, and a second talks to Postgres. A frozen Postgres can block the
    second for ever, so the first waits only briefly before it turns to the spool. Records that the
    spool cannot take either are held until Postgres or the spool can.
    """

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._queue: deque[AnyRecord] = deque()
        self._held: dict[tuple[type, str], AnyRecord] = {}  # The newest record for each id.
        self._retry_held_at = 0.0
        # Dropped records are counted apart by each thread, so that no lock is needed.
        self._overflowed = 0  # By the event loop.
        self._unstored = 0  # By the gathering thread.
        self._refused = 0  # By the thread that talks to Postgres.
        self._stopping = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="records", daemon=True)
        self._database = QueryThreads("records-postgres", keep_connections=True)
        self._storing: Future[bool] | None = None
        self._failed_at = 0.0
        self._is_replaying = False

    @property
    def dropped(self) -> int:
        return self._overflowed + self._unstored + self._refused

    def record(self, record: AnyRecord) -> None:
        """Queues a record without ever waiting. If the queue is full, the record is dropped."""
        if _has_room(record, len(self._queue), QUEUE_LIMIT):
            self._queue.append(record)
            if _is_urgent(record):
                self._wake.set()
        else:
            self._overflowed += 1

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Returns once every record is in Postgres or in the spool, or has been dropped."""
        self._stopping = True
        self._wake.set()
        self._thread.join(STOP_SECONDS)

    def flush(self) -> None:
        """Moves the records that are queued to Postgres or the spool."""
        # Records that come meanwhile wait for the next flush, or a busy node would never pause.
        for left in range(len(self._queue), 0, -BATCH_RECORDS):
            batch = [self._queue.popleft() for _ in range(min(left, BATCH_RECORDS))]
            if not self._try_to_store(batch):
                self._add_to_spool(batch)

    def retry_held(self) -> None:
        """Tries again to store the records that are held in memory."""
        if time.monotonic() < self._retry_held_at:
            return
        while self._held:
            batch = [self._held.pop(key) for key in list(islice(self._held, BATCH_RECORDS))]
            if not (self._try_to_store(batch) or self._add_to_spool(batch)):
                return

    def replay(self) -> None:
        """Moves the oldest batch of the spool to Postgres."""
        if self._is_busy() or time.monotonic() < self._failed_at + RETRY_SECONDS:
            return
        try:
            replay = self._spool.oldest(BATCH_RECORDS)
        except OSError as error:
            logger.error("Could not read the spool: %s", error)
            return
        self._is_replaying = bool(replay.paths)
        if replay.paths:
            self._try_to_store(replay.records, replay)

    def _run(self) -> None:
        began_at = time.monotonic()
        while not self._stopping:
            self._wait_for_batch(began_at)
            began_at = time.monotonic()
            # The spool goes first, so that new records cannot starve its replay.
            for step in (self.replay, self.retry_held, self.flush):
                try:
                    step()
                except Exception:  # If this thread ended, nothing more would be recorded.
                    logger.exception("The writer of records failed")
        self.flush()
        give_up_at = time.monotonic() + LAST_TRIES_SECONDS
        while self._held and time.monotonic() < give_up_at:
            time.sleep(REPLAY_SECONDS)
            self.retry_held()
        if self._held:
            self._unstored += len(self._held)
            logger.error("Dropped %d records, because the node is stopping", len(self._held))

    def _wait_for_batch(self, last_began_at: float) -> None:
        due_at = last_began_at + (REPLAY_SECONDS if self._is_replaying else BATCH_SECONDS)
        if self._wake.wait(due_at - time.monotonic()):
            time.sleep(max(last_began_at + URGENT_SECONDS - time.monotonic(), 0))
        self._wake.clear()

    def _add_to_spool(self, batch: list[AnyRecord]) -> bool:
        """Spools a batch. If the spool cannot take it, holds it in memory and returns False."""
        try:
            self._spool.add(batch)
        except OSError as error:
            self._hold(batch, error)
            return False
        except Exception as error:
            if len(batch) > 1:  # One of the records cannot be encoded.
                taken = [self._add_to_spool([record]) for record in batch]
                return all(taken)
            self._unstored += 1
            logger.error("Dropped a record: %s", error)
        return True

    def _hold(self, batch: list[AnyRecord], error: OSError) -> None:
        now, unstored = time.monotonic(), self._unstored
        if now > self._retry_held_at + RETRY_SECONDS:
            logger.error("Records wait in memory, for lack of Postgres and the spool: %s", error)
        if now >= self._retry_held_at:
            self._retry_held_at = now + RETRY_SECONDS
        for record in batch:
            key = type(record), record.id
            if key in self._held:
                self._held[key] = max(record, self._held[key], key=recency)
            elif _has_room(record, len(self._held), HELD_LIMIT):
                self._held[key] = record
            else:
                self._unstored += 1
        if self._unstored > unstored:
            logger.error("Dropped %d records: %s", self._unstored - unstored, error)

    def _is_busy(self) -> bool:
        return self._storing is not None and not self._storing.done()

    def _try_to_store(self, records: list[AnyRecord], spooled: Replay | None = None) -> bool:
        if self._is_busy():
            return False
        self._storing = self._database.submit(lambda: self._store(records, spooled))
        try:
            return self._storing.result(STORE_SECONDS)
        except TimeoutError:
            return False

    def _store(self, records: list[AnyRecord], spooled: Replay | None) -> bool:
        """Stores a batch on the Postgres thread, and finishes even if the wait for it timed out."""
        try:
            if spooled:
                self._store_spooled(spooled)
            else:
                self._refused += store(records)
        except Exception as error:
            if not self._failed_at:
                is_bug = not isinstance(error, Error | OSError)
                logger.warning("Records go to the spool for now: %r", error, exc_info=is_bug)
            self._failed_at = time.monotonic()
            return False
        self._failed_at = 0.0
        return True

    def _store_spooled(self, replay: Replay) -> None:
        """Stores spooled records, and removes their files.

        A record that triggers a bug must hold up no other, so its file is set aside for a fix.
        """
        stuck: list[AnyRecord] = []
        if not self._store_unless_bug(replay.records):
            stuck = [record for record in replay.records if not self._store_unless_bug([record])]
        if stuck:
            self._refused += len(stuck)
            logger.error("%d records in the spool cannot be stored by this release", len(stuck))
        self._spool.remove(replay, all_stored=not stuck)

    def _store_unless_bug(self, records: list[AnyRecord]) -> bool:
        try:
            self._refused += store(records)
        except Error:
            raise
        except Exception:
            return False
        return True


def _is_ending(record: AnyRecord) -> bool:
    return isinstance(record, CallRecord) and record.ended_at is not None


def _has_room(record: AnyRecord, used: int, limit: int) -> bool:
    return used < limit + (ENDINGS_RESERVE if _is_ending(record) else 0)


def _is_urgent(record: AnyRecord) -> bool:
    """Returns whether to store a record at once, because no other node could record it again."""
    return _is_ending(record) or isinstance(record, OutageRecord | ResetRecord | ToolRecord)
