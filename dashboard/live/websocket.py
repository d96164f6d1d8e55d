"""Pushes the overview to an open page."""

import asyncio
import random
import time
from contextlib import suppress
from typing import Any

import orjson
from channels.consumer import AsyncConsumer
from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.db import Error

from common import asgi
from dashboard import credentials
from dashboard.live import logins
from dashboard.live.cache import LiveCache
from dashboard.overview import charts

# A page hears something this often even while nothing can be built.
QUIETEST_SECONDS = 2.0
# Viewers are served over this long, or two hundred writes in a row would hold up the audio.
SPREAD_SECONDS = 0.3
# Daphne buffers without limit for a client that does not read, so a page says now and then that
# it does.
LONGEST_UNANSWERED_SECONDS = 60.0


class LiveConsumer(AsyncConsumer):
    """Has a plain loop, because Channels' dispatch visits the database thread for each message."""

    def __init__(self, feed: LiveCache) -> None:
        self._feed = feed
        self._answered_at = time.monotonic()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await receive()
        request = asgi.request_of(scope)
        key = credentials.session_key(request)
        if not (_is_ours(request) and await _is_logged_in(key)):
            await send({"type": "websocket.close"})
            return
        await send({"type": "websocket.accept"})
        with self._feed.logins.watching(key):
            pushing = asyncio.create_task(self._push(charts.View.of(request.GET), key, send))
            try:
                while (await receive())["type"] == "websocket.receive":
                    self._answered_at = time.monotonic()
            finally:
                pushing.cancel()

    async def _push(self, view: charts.View, key: str, send: Any) -> None:
        now, past, turn_seconds = (
            self._feed.now,
            self._feed.past(view),
            random.uniform(0, SPREAD_SECONDS),
        )
        sent: dict[str, orjson.Fragment] = {}
        with suppress(OSError, RuntimeError):
            while self._is_reading() and not self._feed.logins.has_ended(key):
                past.refresh()
                await now.next(
                    min(QUIETEST_SECONDS, settings.CONFIG.keep_alive_seconds - SPREAD_SECONDS)
                )
                await asyncio.sleep(turn_seconds)
                parts = now.parts | past.parts
                message = {
                    "now": time.time(),
                    "age_seconds": now.age_seconds,
                    "problem": now.problem,
                    "history_is_late": bool(past.problem),
                    "sections": {name: p for name, p in parts.items() if p is not sent.get(name)},
                }
                await send({"type": "websocket.send", "text": orjson.dumps(message).decode()})
                sent = parts
            await send({"type": "websocket.close", "code": 1000})

    def _is_reading(self) -> bool:
        return time.monotonic() < self._answered_at + LONGEST_UNANSWERED_SECONDS


def _is_ours(request: ASGIRequest) -> bool:
    """A browser sends our cookie along from any site's page, but says which site that is."""
    origin, host = request.headers.get("Origin"), request.headers.get("Host")
    return origin in (settings.CONFIG.public_url, f"http://{host}", f"https://{host}")


async def _is_logged_in(key: str) -> bool:
    try:
        return bool(key and await logins.valid([key]))
    except Error:
        return False
