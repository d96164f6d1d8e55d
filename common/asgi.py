"""Plain ASGI responses and streams. Unlike a Django view, none of them holds a thread."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

import orjson
from django.core.handlers.asgi import ASGIRequest

# The last two headers ask proxies not to compress or buffer, which would delay events.
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]


def request_of(scope: Any) -> ASGIRequest:
    """Returns a Django request with no body, for reading a scope's headers, cookies and query."""
    return ASGIRequest({"method": "GET", **scope}, None)  # type: ignore[arg-type]


async def respond(
    send: Any, status: int, content_type: str, text: str, more: Mapping[str, str] | None = None
) -> None:
    """Sends a whole response, with any `more` headers."""
    body = text.encode()
    headers = [
        (b"content-type", f"{content_type}; charset=utf-8".encode()),
        (b"content-length", str(len(body)).encode()),
        *((name.lower().encode(), value.encode()) for name, value in (more or {}).items()),
    ]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def refuse(
    send: Any, status: int, reason: str, more: Mapping[str, str] | None = None
) -> None:
    """Responds with a JSON error."""
    await respond(send, status, "application/json", orjson.dumps({"error": reason}).decode(), more)


def event(data: object, **fields: object) -> bytes:
    """Encodes one server-sent event, with `data` as JSON and other `fields` such as `id`."""
    lines = (f"{name}: {value}\n" for name, value in fields.items())
    return "".join(lines).encode() + b"data: " + orjson.dumps(data) + b"\n\n"


async def send_events(events: AsyncIterator[bytes], receive: Any, send: Any) -> None:
    """Streams server-sent events until they run out or the client disconnects."""

    async def write() -> None:
        with suppress(OSError):
            await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
            async for each in events:
                await send({"type": "http.response.body", "body": each, "more_body": True})
            await send({"type": "http.response.body"})

    await until_either_ends(write(), _wait_for_message(receive, "http.disconnect"))


async def send_messages(messages: AsyncIterator[object], receive: Any, send: Any) -> None:
    """Accepts a WebSocket, and sends JSON messages until they run out or the client disconnects."""

    async def write() -> None:
        with suppress(OSError, RuntimeError):
            await send({"type": "websocket.accept"})
            async for each in messages:
                await send({"type": "websocket.send", "text": orjson.dumps(each).decode()})
            await send({"type": "websocket.close", "code": 1000})

    await until_either_ends(write(), _wait_for_message(receive, "websocket.disconnect"))


async def until_either_ends(*jobs: Any) -> None:
    """Runs coroutines together. When the first one ends, cancels the others."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()


async def _wait_for_message(receive: Any, kind: str) -> None:
    while (await receive())["type"] != kind:
        pass
