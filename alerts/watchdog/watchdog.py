"""Runs in each node, and pages when the rules are no longer being evaluated.

It needs neither Celery, Redis nor Postgres. It keeps its orders in the state folder, and leaves a
note there of each message that it has sent. Any node files those notes in Postgres when it can,
and from then on the evaluator sends the all-clear as for any other incident.
"""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path

import msgspec

from alerts import links
from alerts.core.evaluator import Tier
from alerts.delivery import outbox, queue, senders
from alerts.delivery.senders import Address
from alerts.metrics.registry import METRICS, MONITORING_DOWN
from alerts.models.destinations import environment_address
from alerts.watchdog import queries
from alerts.watchdog.queries import CachedDestination, Poll, SentMessage, WatchdogConfig
from common.db import QueryThreads
from common.files import write_private
from common.formatting import clock, duration

logger = logging.getLogger(__name__)

LOOK_SECONDS = 2.0
# A look that takes longer has met a frozen Postgres.
PATIENCE_SECONDS = 1.5


@dataclass
class _Stall:
    """One time that evaluation stopped."""

    paged_at: float
    told: set[str] = field(default_factory=set)
    over: threading.Event = field(default_factory=threading.Event)


class Watchdog:
    def __init__(self, folder: Path, node_name: str) -> None:
        self._orders_file = folder / "destinations.json"
        self._notes = folder / "paged"
        self._node_name = node_name
        self._orders = self._cached_orders = WatchdogConfig()
        self._database = QueryThreads("watchdog-postgres")
        self._looking: Future[Poll] | None = None
        self._ran_at: datetime | None = None
        # By this node's own clock, so that clocks which disagree page nobody.
        self._noticed_at = self._woke_at = time.monotonic()
        self._stall: _Stall | None = None
        self._unreadable_notes: set[Path] = set()

    def start(self) -> None:
        threading.Thread(target=self._run, name="watcher", daemon=True).start()

    def read_orders(self) -> None:
        try:
            self._orders = msgspec.json.decode(self._orders_file.read_bytes(), type=WatchdogConfig)
            self._cached_orders = self._orders
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError) as error:
            logger.warning("Ignored %s: %s", self._orders_file, type(error).__name__)

    def check(self, now: float) -> None:
        """`now` is on the monotonic clock."""
        # If this process was held still, the worker may have been too. It gets time to show it.
        if now - self._woke_at > 5 * LOOK_SECONDS:
            self._noticed_at += now - self._woke_at
        self._woke_at = now
        orders = self._orders
        overdue = orders.limit_seconds is not None and now - self._noticed_at > orders.limit_seconds
        paging = overdue and not orders.silenced(time.time())
        poll = self._look(self._summary(now, "") if paging else None)
        if poll and poll.ran_at != self._ran_at:
            self._ran_at, self._noticed_at = poll.ran_at, now
            if self._stall:
                self._stall.over.set()
                self._stall = None
        elif paging:
            self._stall = self._stall or _Stall(now)
            self._page(self._stall, poll, now)

    def _run(self) -> None:
        self.read_orders()
        while True:
            try:
                self.check(time.monotonic())
            except Exception:  # nothing else would notice that this thread had ended
                logger.exception("The watcher failed")
            time.sleep(LOOK_SECONDS)

    def _look(self, alarm: str | None) -> Poll | None:
        """None if Postgres is away."""
        if self._looking is None or self._looking.done():
            self._looking = self._database.submit(partial(self._ask_postgres, alarm, self._ran_at))
        try:
            poll = self._looking.result(PATIENCE_SECONDS)
        except Exception as error:  # a page that is not needed does less harm than none
            logger.debug("The watcher could not ask Postgres: %r", error)
            return None
        self._orders = poll.orders
        if poll.orders != self._cached_orders and self._write(self._orders_file, poll.orders):
            self._cached_orders = poll.orders
        return poll

    def _ask_postgres(self, alarm: str | None, ran_at: datetime | None) -> Poll:
        for path in sorted(set(self._notes.glob("*.json")) - self._unreadable_notes):
            try:
                note = msgspec.json.decode(path.read_bytes(), type=SentMessage)
            except FileNotFoundError:
                continue  # another node has filed it
            except (OSError, msgspec.DecodeError) as error:
                # It is left where it is, because a newer release may be able to read it.
                logger.warning("Ignored %s: %s", path, type(error).__name__)
                self._unreadable_notes.add(path)
                continue
            queries.file(note.to, note.body)
            path.unlink(missing_ok=True)
        return queries.look(alarm, ran_at)

    def _page(self, stall: _Stall, poll: Poll | None, now: float) -> None:
        incident = poll.incident if poll else None
        for contact in self._orders.contacts:
            address = contact.address or environment_address(contact.audience)
            too_soon = now - stall.paged_at < contact.backup_seconds
            in_hand = poll is not None and (poll.acknowledged or contact.name in poll.told)
            usable = (
                address.url and address.kind in senders.KINDS and Tier.is_known(contact.audience)
            )
            if not usable or contact.name in stall.told or too_soon or in_hand:
                continue
            stall.told.add(contact.name)
            advice = "Check the worker, beat and Redis." if poll else "Postgres cannot be reached."
            body = self._message(contact, incident, self._summary(now, advice), now)
            arguments = [stall, contact.name, address, body]
            threading.Thread(target=self._tell, args=arguments, daemon=True).start()

    def _summary(self, now: float, advice: str) -> str:
        seconds, today = now - self._noticed_at, datetime.now(UTC)
        since = clock(datetime.fromtimestamp(time.time() - seconds, UTC), today)
        words = (
            f"Monitoring down: {self._node_name} has seen no evaluation for {duration(seconds)}; "
            f"since {since}. Calls go on, but other alerts may not fire. {advice}"
        )
        return words.strip()

    def _message(
        self, contact: CachedDestination, incident: int | None, summary: str, now: float
    ) -> senders.Body:
        title = METRICS[MONITORING_DOWN].title
        body = queue.blank(
            MONITORING_DOWN, title, contact.audience, MONITORING_DOWN, datetime.now(UTC)
        )
        body |= {
            "tier": Tier.ONCALL,
            "summary": summary,
            "value": round(now - self._noticed_at, 1),
            "threshold": self._orders.limit_seconds,
            "runbook_url": links.runbook_url(MONITORING_DOWN, self._orders.own_runbook),
        }
        if incident is not None:
            body |= {
                "incident": incident,
                "url": links.absolute(links.incident_path(incident)),
                "acknowledge_url": links.acknowledge_url(incident, contact.name),
            }
        return body

    def _tell(self, stall: _Stall, name: str, address: Address, body: senders.Body) -> None:
        """Tries until it is told, or there is nothing left to tell."""
        for attempts in count(1):
            try:
                senders.send(address, body)
            except senders.SendError as error:
                logger.warning("%s was not told that monitoring is down: %s", name, error)
                if error.final or stall.over.wait(outbox.retry_seconds(attempts, error)):
                    return
            else:
                logger.warning("Told %s that monitoring is down", name)
                self._write(self._notes / f"{body['id']}.json", SentMessage(name, body))
                return

    def _write(self, path: Path, content: object) -> bool:
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            write_private(path, msgspec.json.encode(content))
        except OSError as error:
            logger.error("Could not write %s: %s", path, error.strerror)
            return False
        return True
