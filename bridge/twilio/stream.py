"""The sending side of one Media Stream."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from bridge.twilio import messages

QUEUE_LIMIT = 20_000  # A stream that falls this many messages behind is closed.

Send = Callable[[dict[str, Any]], Awaitable[None]]


class Stream:
    """Queues messages for Twilio, so that a call never waits for the socket."""

    def __init__(self, sid: str) -> None:
        self.sid = sid
        self._queue: asyncio.Queue[str | None] = asyncio.Queue()
        self._open = True

    def play(self, audio: bytes, mark: str) -> None:
        self._put(messages.media(self.sid, audio))
        self.mark(mark)

    def mark(self, name: str) -> None:
        self._put(messages.mark(self.sid, name))

    def clear(self) -> None:
        self._put(messages.clear(self.sid))

    def close(self) -> None:
        self._open = False
        self._queue.put_nowait(None)

    async def write(self, send: Send) -> None:
        """Sends the queued messages until the stream is closed."""
        # uvicorn raises these once the peer has gone. The consumer learns of that from `receive`.
        with suppress(OSError, RuntimeError):
            while (text := await self._queue.get()) is not None:
                await send({"type": "websocket.send", "text": text})
            await send({"type": "websocket.close", "code": 1000})

    def _put(self, text: str) -> None:
        if self._open:
            self._queue.put_nowait(text)
            if self._queue.qsize() >= QUEUE_LIMIT:
                self.close()
