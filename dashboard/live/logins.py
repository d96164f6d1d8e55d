"""Checks the logins behind open sockets and event streams, when they open and then periodically.

A logout, an expiry, a new password or a disabled user therefore closes them too. Two queries serve
any number of viewers.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from django.contrib.auth import HASH_SESSION_KEY, SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import Error, OperationalError
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from dashboard.live.threads import QUERIES

T = TypeVar("T")

CHECK_SECONDS = 5.0
LOOK_UP_SECONDS = 5.0


async def is_logged_in(key: str) -> bool:
    """Returns whether a login cookie's key is valid. Raises a database error without Postgres."""
    return bool(key) and key in await look_up(lambda: users([key]))


async def look_up(work: Callable[[], T]) -> T:
    """Runs a query about a login, and raises `OperationalError` if it is slow.

    The deadline is needed because any stranger can cause such a query, and the stranger's
    connection stays open until the query ends.
    """
    try:
        async with asyncio.timeout(LOOK_UP_SECONDS):
            return await QUERIES.run(work)
    except TimeoutError:
        raise OperationalError("Postgres did not answer in time.") from None


def users(keys: Collection[str]) -> dict[str, User]:
    """Returns the user of each of these login keys that is still valid."""
    live = Session.objects.filter(pk__in=keys, expire_date__gt=timezone.now())
    sessions = {session.pk: session.get_decoded() for session in live}
    active = User.objects.filter(
        is_active=True, pk__in={s.get(SESSION_KEY) for s in sessions.values()}
    )
    by_id = {str(user.pk): user for user in active}
    return {
        key: user
        for key, data in sessions.items()
        if (user := by_id.get(data.get(SESSION_KEY, "")))
        and constant_time_compare(data.get(HASH_SESSION_KEY, ""), user.get_session_auth_hash())
    }


class Logins:
    """The logins of a node's present viewers, which are checked together."""

    def __init__(self) -> None:
        self._watched: Counter[str] = Counter()
        self._ended: set[str] = set()
        self._checked_at = 0.0
        self._checking: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, key: str) -> Iterator[None]:
        """Includes a login in the periodic check for as long as the context lasts."""
        self._watched[key] += 1
        self._ended.discard(key)
        try:
            yield
        finally:
            self._watched -= Counter([key])

    def has_ended(self, key: str) -> bool:
        """Returns the last check's result, and starts the next in the background if it is due."""
        idle = self._checking is None or self._checking.done()
        if idle and time.monotonic() > self._checked_at + CHECK_SECONDS:
            self._checked_at, self._checking = time.monotonic(), asyncio.create_task(self._check())
        return key in self._ended

    async def _check(self) -> None:
        keys = set(self._watched)
        # While Postgres is down, viewers stay connected. They get only the notice that it is down.
        with suppress(Error):
            self._ended = keys.difference(await look_up(lambda: users(keys)))
