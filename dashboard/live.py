"""Pushes the overview to open pages.

Each node builds the snapshot for its own viewers. That needs only Postgres, so the page stays
live when Redis or the worker is the thing that has failed.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import orjson
from channels.auth import get_user
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.db import Error
from django.utils import timezone

from dashboard import snapshot

logger = logging.getLogger(__name__)

SNAPSHOT_SECONDS = 1.0
LOGIN_CHECK_SNAPSHOTS = 15
# Daphne buffers without limit for a client that does not read, so a page answers each snapshot.
MOST_UNANSWERED = 60


class Feed:
    def __init__(self) -> None:
        self._next: asyncio.Task[str] | None = None

    async def next(self) -> str:
        """All who wait share one snapshot, and none is built while nobody does."""
        if self._next is None or self._next.done():
            self._next = asyncio.create_task(self._build())
        return await asyncio.shield(self._next)

    async def _build(self) -> str:
        await asyncio.sleep(SNAPSHOT_SECONDS)
        try:
            build = database_sync_to_async(snapshot.sections, thread_sensitive=False)
            return orjson.dumps({"sections": await build(timezone.now())}).decode()
        except Error:
            return '{"problem":"Postgres cannot be reached, so alerts are not being evaluated"}'


class LiveConsumer(AsyncWebsocketConsumer):
    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self._feed = feed
        self._unanswered = 0
        self._pushing: asyncio.Task[None] | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            if self._pushing:
                self._pushing.cancel()

    async def connect(self) -> None:
        if self._same_origin() and await self._logged_in():
            await self.accept()
            self._pushing = asyncio.create_task(self._push())
        else:
            await self.close()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        self._unanswered = 0

    async def _push(self) -> None:
        with suppress(OSError):
            while await self._may_stay():
                for _ in range(LOGIN_CHECK_SNAPSHOTS):
                    await self.send(await self._feed.next())
                    self._unanswered += 1
            await self.close()

    async def _may_stay(self) -> bool:
        try:
            return self._unanswered < MOST_UNANSWERED and await self._logged_in()
        except Error:
            return True  # there is nothing to see without Postgres, except that it is away

    async def _logged_in(self) -> bool:
        """Reads the session afresh, so that a logout also ends a socket that is already open."""
        key = dict(self.scope)["cookies"].get(settings.SESSION_COOKIE_NAME)  # type: ignore[attr-defined]
        user = await get_user({"session": SessionStore(key)})  # type: ignore[typeddict-item]
        return bool(user.is_authenticated)

    def _same_origin(self) -> bool:
        """A browser sends our cookie along from any site's page, but says which site that is."""
        headers = {name: value.decode("latin-1") for name, value in self.scope["headers"]}
        origin, host = headers.get(b"origin", ""), headers.get(b"host", "")
        return origin in (settings.CONFIG.public_url, f"http://{host}", f"https://{host}")
