"""A booking service behind a tool, and a model's habit of using it."""

import asyncio
from collections import deque
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Self

import orjson
from aiohttp import web

from simulator import loopback
from simulator.provider.behaviour import Answer
from simulator.provider.events import Event
from simulator.receiver import HISTORY, read_json

TOOL = "book_table"
PATH = f"/tools/{TOOL}"
BOOKING = {"name": "The caller", "time": "19:30", "people": 2}


@dataclass(eq=False)
class Restaurant:
    """Books a table for every request, with no deduplication, so that a repeat shows."""

    delay_seconds: float = 0.0
    status: int = 200
    url: str = field(default="", init=False)
    bookings: int = field(default=0, init=False)
    # The latest, each as its headers and its body.
    requests: deque[tuple[dict[str, str], dict[str, Any]]] = field(
        default_factory=lambda: deque(maxlen=HISTORY), init=False
    )
    _stack: AsyncExitStack = field(default_factory=AsyncExitStack, init=False)

    async def __aenter__(self) -> Self:
        self.url = await self._stack.enter_async_context(loopback.serve([self.route()])) + PATH
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    def route(self) -> web.RouteDef:
        return web.post(PATH, self._book)

    async def _book(self, request: web.Request) -> web.Response:
        self.requests.append((dict(request.headers), await read_json(request)))
        self.bookings += 1
        reference = f"R{self.bookings}"
        await asyncio.sleep(self.delay_seconds)
        return web.json_response({"reference": reference}, status=self.status)


def book_on_second_turn(config: Event, items: list[Event]) -> Answer | None:
    """For `Behaviour.improvise`. A restored record counts as a turn, and may tell of a booking."""
    offered = any(tool.get("name") == TOOL for tool in config.get("tools", []))
    turns = sum(item.get("role") == "user" for item in items)
    if offered and turns >= 2 and TOOL.encode() not in orjson.dumps(items):
        return Answer(tool=TOOL, arguments=BOOKING)
    return None
