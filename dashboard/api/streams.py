"""What the long-lived responses for programs share. They are plain ASGI, so that none holds a
thread or a connection to Postgres for as long as it is open."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import orjson
from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest
from django.utils.crypto import constant_time_compare

from bridge.twilio.webhooks import respond

# The last two ask proxies neither to compress nor to buffer: either would hold events back.
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]


def request_of(scope: Any) -> ASGIRequest:
    """For its headers, cookies and query."""
    return ASGIRequest({"method": "GET", **scope}, None)  # type: ignore[arg-type]


def bearer(request: HttpRequest) -> str:
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    return offered if scheme.lower() == "bearer" else ""


def has_api_token(request: HttpRequest) -> bool:
    token = settings.CONFIG.api_token
    return bool(token) and constant_time_compare(bearer(request), token)


def session_key(request: HttpRequest) -> str:
    return request.COOKIES.get(settings.SESSION_COOKIE_NAME, "").replace("\0", "")


async def refuse(send: Any, status: int, reason: str) -> None:
    await respond(send, status, "application/json", orjson.dumps({"error": reason}).decode())


def event(data: object, **fields: object) -> bytes:
    lines = (f"{name}: {value}\n" for name, value in fields.items())
    return "".join(lines).encode() + b"data: " + orjson.dumps(data) + b"\n\n"


async def send_events(events: AsyncIterator[bytes], receive: Any, send: Any) -> None:
    """Until they end, or the client leaves."""

    async def write() -> None:
        with suppress(OSError):
            await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
            async for each in events:
                await send({"type": "http.response.body", "body": each, "more_body": True})
            await send({"type": "http.response.body"})

    await until_either_ends(write(), _until(receive, "http.disconnect"))


async def send_messages(messages: AsyncIterator[object], receive: Any, send: Any) -> None:
    """The same on a WebSocket, which it accepts."""

    async def write() -> None:
        with suppress(OSError, RuntimeError):
            await send({"type": "websocket.accept"})
            async for each in messages:
                await send({"type": "websocket.send", "text": orjson.dumps(each).decode()})
            await send({"type": "websocket.close", "code": 1000})

    await until_either_ends(write(), _until(receive, "websocket.disconnect"))


async def until_either_ends(*jobs: Any) -> None:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()


async def _until(receive: Any, kind: str) -> None:
    while (await receive())["type"] != kind:
        pass
