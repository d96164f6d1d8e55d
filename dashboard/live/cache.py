"""Builds what open pages show, once for all of them.

Each node does so for its own viewers. That needs only Postgres, so a page stays live when Redis
or the worker is the thing that has failed.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import orjson
from django.db import Error
from django.utils import timezone

from dashboard.api import views
from dashboard.live.logins import Logins
from dashboard.live.threads import QUERIES
from dashboard.overview import charts, snapshot

logger = logging.getLogger(__name__)

SNAPSHOT_SECONDS = 1.0
NO_POSTGRES = "Postgres cannot be reached, so alerts are not being evaluated"
# Postgres can also be frozen, which raises nothing.
LATE_SECONDS = 5.0


class Source:
    """Something that is built again when it is asked for and is old enough."""

    def __init__(self, build: Callable[[datetime], Mapping[str, Any]], seconds: float) -> None:
        self.parts: dict[
            str, orjson.Fragment
        ] = {}  # a part that has not changed stays the same object
        self._build = build
        self._seconds = seconds
        self._encoded: dict[str, bytes] = {}
        self._problem = ""
        self._task: asyncio.Task[None] | None = None
        self._asked_at = -seconds
        self._as_of: float | None = None

    @property
    def age_seconds(self) -> float | None:
        return None if self._as_of is None else round(time.monotonic() - self._as_of, 1)

    @property
    def is_fresh(self) -> bool:
        """What was built for whoever watched last may be hours old."""
        return self.age_seconds is not None and self.age_seconds < self._seconds + LATE_SECONDS

    @property
    def problem(self) -> str:
        late = (
            self._task
            and not self._task.done()
            and time.monotonic() > self._asked_at + LATE_SECONDS
        )
        return NO_POSTGRES if late else self._problem

    def refresh(self) -> asyncio.Task[None]:
        """Returns the build that is under way, or the next."""
        if self._task is None or self._task.done():
            wait_seconds = max(self._asked_at + self._seconds - time.monotonic(), 0)
            self._asked_at = time.monotonic() + wait_seconds
            self._task = asyncio.create_task(self._rebuild(wait_seconds))
        return self._task

    async def next(self, within_seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(self.refresh()), within_seconds)

    async def _rebuild(self, wait_seconds: float) -> None:
        def encoded() -> dict[str, bytes]:
            return {name: orjson.dumps(part) for name, part in self._build(timezone.now()).items()}

        await asyncio.sleep(wait_seconds)
        try:
            built = await QUERIES.run(encoded)
        except Error:
            self._problem = NO_POSTGRES
        except Exception:
            logger.exception("Could not build what the dashboard shows")
            self._problem = "The server failed, and its log has the reason"
        else:
            changed = {
                name: part for name, part in built.items() if part != self._encoded.get(name)
            }
            self.parts |= {name: orjson.Fragment(part) for name, part in changed.items()}
            self._encoded, self._problem, self._as_of = built, "", self._asked_at


class LiveCache:
    def __init__(self) -> None:
        self.now = Source(snapshot.sections, SNAPSHOT_SECONDS)
        self.for_programs = Source(views.live, SNAPSHOT_SECONDS)
        self.logins = Logins()
        self._pasts: WeakValueDictionary[charts.View, Source] = WeakValueDictionary()

    def past(self, view: charts.View) -> Source:
        return self._pasts.setdefault(view, Source(partial(charts.parts, view), view.fresh_seconds))
