"""`/api/live`: the figures and incidents, as server-sent events."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import orjson
from django.conf import settings
from django.db import Error
from django.utils import timezone

from common import asgi
from dashboard import credentials
from dashboard.api import views
from dashboard.live import logins
from dashboard.live.cache import LiveCache, Source

RECONNECT_MS = 1000
# Daphne buffers without limit for a client that does not read. One that does will reconnect.
MOST_BYTES = 8 * 1024 * 1024
# A change is dated a little before it is committed.
OVERLAP = timedelta(minutes=1)


class LiveEvents:
    def __init__(self, feed: LiveCache) -> None:
        self._feed = feed

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request = asgi.request_of(scope)
        last_id, key = request.headers.get("Last-Event-ID", ""), credentials.session_key(request)
        if request.method != "GET":
            await asgi.refuse(send, 405, "Use GET.")
        elif credentials.has_api_token(request):
            await asgi.send_events(self._events(last_id, lambda: False), receive, send)
        elif await self._is_logged_in(key, send):
            with self._feed.logins.watching(key):
                events = self._events(last_id, partial(self._feed.logins.has_ended, key))
                await asgi.send_events(events, receive, send)

    async def _is_logged_in(self, key: str, send: Any) -> bool:
        try:
            if key and await logins.valid([key]):
                return True
            await asgi.refuse(send, 401, views.NOT_LOGGED_IN)
        except Error:
            await asgi.refuse(send, 503, views.NO_POSTGRES)
        return False

    async def _events(self, last_id: str, has_ended: Callable[[], bool]) -> AsyncIterator[bytes]:
        keep_alive_seconds, shared = settings.CONFIG.keep_alive_seconds, self._feed.for_programs
        yield f"retry: {RECONNECT_MS}\n\n".encode()
        # After a longer absence than a snapshot covers, the first is the client's own.
        source = _catching_up(last_id) or shared
        sent: dict[str, orjson.Fragment] = {}
        sent_at, sent_bytes, problem, patience = (
            time.monotonic(),
            0,
            "",
            min(keep_alive_seconds, 2) / 2,
        )
        while sent_bytes < MOST_BYTES and not has_ended():
            await source.next(patience)
            state = {"age_seconds": source.age_seconds, "problem": source.problem or None}
            fresh = source.is_fresh and any(p is not sent.get(n) for n, p in source.parts.items())
            if fresh:
                as_of = int(time.time() - (source.age_seconds or 0))
                message = asgi.event({"type": "snapshot", **state, **source.parts}, id=as_of)
                sent, source = dict(source.parts), shared
            elif (
                source.problem != problem
                or time.monotonic() + 2 * patience > sent_at + keep_alive_seconds
            ):
                message = asgi.event({"type": "keep_alive", **state})
            else:
                continue
            sent_at, sent_bytes, problem = (
                time.monotonic(),
                sent_bytes + len(message),
                source.problem,
            )
            yield message


def _catching_up(last_id: str) -> Source | None:
    with suppress(ValueError, OverflowError, OSError):
        since = datetime.fromtimestamp(int(last_id), UTC) - OVERLAP
        if since < timezone.now() - views.RECENT:
            return Source(partial(views.live, changed_since=since), 1.0)
    return None
