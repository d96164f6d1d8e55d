"""Keeps checking the logins behind open sockets, so that a logout, an expiry, a new password or a
disabled user ends them too. Two queries serve any number of viewers."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from django.contrib.auth import HASH_SESSION_KEY, SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import Error
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from monitoring.threads import query

CHECK_SECONDS = 5.0


async def valid(keys: Collection[str]) -> set[str]:
    return await query(lambda: _valid(keys))


def _valid(keys: Collection[str]) -> set[str]:
    live = Session.objects.filter(pk__in=keys, expire_date__gt=timezone.now())
    sessions = {session.pk: session.get_decoded() for session in live}
    users = User.objects.filter(
        is_active=True, pk__in={s.get(SESSION_KEY) for s in sessions.values()}
    )
    hashes = {str(user.pk): user.get_session_auth_hash() for user in users}
    return {
        key
        for key, data in sessions.items()
        if data.get(SESSION_KEY) in hashes
        and constant_time_compare(data.get(HASH_SESSION_KEY, ""), hashes[data[SESSION_KEY]])
    }


class Logins:
    def __init__(self) -> None:
        self._watched: Counter[str] = Counter()
        self._ended: set[str] = set()
        self._checked_at = 0.0
        self._checking: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, key: str) -> Iterator[None]:
        self._watched[key] += 1
        self._ended.discard(key)
        try:
            yield
        finally:
            self._watched -= Counter([key])

    def has_ended(self, key: str) -> bool:
        idle = self._checking is None or self._checking.done()
        if idle and time.monotonic() > self._checked_at + CHECK_SECONDS:
            self._checked_at, self._checking = time.monotonic(), asyncio.create_task(self._check())
        return key in self._ended

    async def _check(self) -> None:
        keys = set(self._watched)
        with suppress(Error):  # there is nothing to see without Postgres, except that it is away
            self._ended = keys - await valid(keys)
