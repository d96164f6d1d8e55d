"""Serves `/api/probe`: long test streams, with which `steadyline proxycheck` tests a proxy."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core import signing

from common import asgi
from dashboard import credentials

PATH = "/api/probe"
LONGEST_SECONDS = 2 * 60 * 60
SHORTEST_GAP_SECONDS = 0.2
MOST_AT_ONCE = 30
TOKEN_SECONDS = 300
_SALT = "probe"


def sign_tokens(seconds: float, every_seconds: float) -> str:
    """Returns signed tokens that allow a stream to be opened in the next few minutes.

    They prove that the client has the secret key or the API token without revealing either, since
    the URL is whatever somebody typed. `every_seconds` is 0 for a quiet stream.
    """
    terms = [seconds, every_seconds]
    return ",".join(signing.dumps(terms, key=key, salt=_SALT) for key in _keys())


class ProxyTestStreams:
    """An ASGI app that sends a test stream as a WebSocket or as server-sent events."""

    def __init__(self) -> None:
        self._open = 0

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        terms = _terms(credentials.bearer(asgi.request_of(scope)))
        if terms is None or self._open >= MOST_AT_ONCE:
            await _refuse(scope, receive, send, 401 if terms is None else 429)
            return
        self._open += 1
        try:
            if scope["type"] == "websocket":
                await receive()
                await asgi.send_messages(_messages(*terms), receive, send)
            else:
                events = (asgi.event(each) async for each in _messages(*terms))
                await asgi.send_events(events, receive, send)
        finally:
            self._open -= 1


async def _refuse(scope: Any, receive: Any, send: Any, status: int) -> None:
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.close"})
    else:
        reason = (
            "This is for `steadyline proxycheck`." if status == 401 else "Too many test streams."
        )
        await asgi.refuse(send, status, reason)


async def _messages(seconds: float, every_seconds: float) -> AsyncIterator[dict[str, object]]:
    """Yields messages that say when they were sent, so that a client can detect buffering."""
    started_at, due = time.monotonic(), 0.0
    while due < seconds:
        yield {"probe": round(time.monotonic() - started_at, 3), "last": False}
        due = min(due + (every_seconds or seconds), seconds)
        await asyncio.sleep(started_at + due - time.monotonic())
    yield {"probe": round(time.monotonic() - started_at, 3), "last": True}


def _terms(offered: str) -> tuple[float, float] | None:
    """Returns the stream's length and interval from the first valid token, or None."""
    for each in offered.split(",")[:2]:
        for key in _keys():
            with suppress(signing.BadSignature):
                seconds, every = signing.loads(each, key=key, salt=_SALT, max_age=TOKEN_SECONDS)
                return min(seconds, LONGEST_SECONDS), every and max(every, SHORTEST_GAP_SECONDS)
    return None


def _keys() -> list[str]:
    return list(filter(None, [settings.SECRET_KEY, settings.CONFIG.api_token]))
