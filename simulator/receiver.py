"""A receiver of JSON webhooks."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, Self

from aiohttp import web

from simulator import loopback
from simulator.redirects import Pages, Target

HISTORY = 1000


class Request(NamedTuple):
    at: float  # seconds since the epoch
    headers: Mapping[str, str]
    content: bytes


class Receiver:
    """Takes JSON POSTs at `url(name)`, and keeps the latest thousand for each name."""

    def __init__(self) -> None:
        self.delay_seconds: dict[str, float] = {}
        self.requests: dict[str, deque[Request]] = defaultdict(lambda: deque(maxlen=HISTORY))
        self.pages = Pages()
        self._origin = ""
        self._stack = AsyncExitStack()
        self._attempts: dict[str, deque[tuple[int, Any]]] = defaultdict(
            lambda: deque(maxlen=HISTORY)
        )
        self._replies: dict[str, deque[web.Response]] = defaultdict(deque)

    async def __aenter__(self) -> Self:
        routes = [web.post("/hooks/{name}", self._handle), web.get("/hooks/{name}", self._handle)]
        routes.append(self.pages.route())
        self._origin = await self._stack.enter_async_context(loopback.serve(routes))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    def url(self, name: str) -> str:
        return f"{self._origin}/hooks/{name}"

    def messages(self, name: str) -> list[Any]:
        """Returns the bodies that were accepted, oldest first."""
        return [body for status, body in self._attempts[name] if status < 300]

    def attempts(self, name: str) -> list[tuple[int, Any]]:
        """Returns every body, with the status that it was answered with."""
        return list(self._attempts[name])

    def script(
        self,
        name: str,
        *statuses: int,
        headers: Mapping[str, str] | None = None,
        text: str = "",
        charset: str = "utf-8",
    ) -> None:
        """Answers the next requests with these statuses. Later ones get 200 again."""
        self._replies[name].extend(
            web.Response(status=s, headers=headers, text=text, charset=charset) for s in statuses
        )

    def redirect(self, name: str, status: int, target: Target) -> None:
        """Answers the next request with a redirect to this kind of page."""
        self._replies[name].append(self.pages.redirect(status, target, web.Response(text="ok")))

    async def _handle(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        self.requests[name].append(Request(time.time(), request.headers, await request.read()))
        body = await read_json(request) if request.method == "POST" else {}
        await asyncio.sleep(self.delay_seconds.get(name, 0))
        replies = self._replies[name]
        reply = replies.popleft() if replies else web.Response(text="ok")
        self._attempts[name].append((reply.status, body))
        return reply


async def read_json(request: web.Request) -> dict[str, Any]:
    """Returns the request's JSON object. Any other body is answered with 415 or 400."""
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="Send application/json.")
    try:
        body = await request.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise web.HTTPBadRequest(text="The body must be a JSON object.")
    return body
