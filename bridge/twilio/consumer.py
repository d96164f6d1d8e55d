"""Receives a Media Stream."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from channels.consumer import AsyncConsumer

from bridge.call.events import BadMessage
from bridge.runtime.router import Router
from bridge.twilio import messages
from bridge.twilio.shortcut import EXTENSION, Shortcut
from bridge.twilio.stream import Send, Stream

logger = logging.getLogger(__name__)

START_SECONDS = 5.0
# Twilio sends 50 small frames a second, in bunches after a hiccup. A message counts once for each
# started kilobyte.
MESSAGES_PER_SECOND = 500
MESSAGES_AT_ONCE = 5000

Receive = Callable[[], Awaitable[dict[str, Any]]]


class RefusedError(Exception):
    pass


class StreamConsumer(AsyncConsumer):
    """Has a plain loop in place of Channels' dispatch. That waits for the shared database thread
    before every message, so one slow query would freeze every call."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._paid_at = 0.0

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await receive()
        if not self._router.account.signed_upgrade(scope):
            logger.warning("Refused a stream: its signature is not Twilio's for the public URL")
            await send({"type": "websocket.close"})
            return
        await send({"type": "websocket.accept"})
        try:
            if start := await self._start(receive):
                shortcut = scope.get("extensions", {}).get(EXTENSION) or Shortcut()
                await self._carry(start, receive, send, shortcut)
        except RefusedError as refusal:
            logger.warning("Refused a stream: %s", refusal)
            with suppress(OSError, RuntimeError):
                await send({"type": "websocket.close", "code": 4003, "reason": str(refusal)})

    async def _start(self, receive: Receive) -> messages.Start | None:
        try:
            async with asyncio.timeout(START_SECONDS):
                while (event := await receive())["type"] == "websocket.receive":
                    self._count(event)
                    message = messages.decode(event.get("text") or "")
                    if isinstance(message, messages.Start):
                        return message
                    self._router.bad_messages += message is not None
        except TimeoutError:
            raise RefusedError(f"it sent no start within {START_SECONDS:g} s") from None
        return None

    async def _carry(
        self, start: messages.Start, receive: Receive, send: Send, shortcut: Shortcut
    ) -> None:
        stream = Stream(start.stream_sid)
        runner = await self._router.admit(start, stream)
        if runner is None:
            raise RefusedError("its token is wrong, used or expired, or its call cannot be taken")

        def pass_on(text: str) -> None:
            message = messages.decode(text)
            if isinstance(message, tuple):
                runner.hear(stream, *message)
            elif isinstance(message, messages.Start | BadMessage):
                self._router.bad_messages += 1
                runner.from_stream(stream, BadMessage())
            elif message is not None:
                runner.from_stream(stream, message)

        def take(text: str) -> bool:
            if taken := self._is_allowed(len(text)):
                pass_on(text)
            return taken

        writer, shortcut.take = asyncio.create_task(stream.write(send)), take
        try:
            while (event := await receive())["type"] == "websocket.receive":
                self._count(event)
                pass_on(event.get("text") or "")
        finally:
            shortcut.close()
            runner.stream_closed(stream)
            writer.cancel()

    def _count(self, event: dict[str, Any]) -> None:
        if not self._is_allowed(len(event.get("text") or event.get("bytes") or "")):
            raise RefusedError(f"it sent over {MESSAGES_PER_SECOND} messages a second")

    def _is_allowed(self, size: int) -> bool:
        # By when all that it has sent would have come, at the highest rate.
        now, paid_at = time.monotonic(), self._paid_at
        self._paid_at = (paid_at if paid_at > now else now) + (
            1 + size // 1024
        ) / MESSAGES_PER_SECOND
        return self._paid_at - now <= MESSAGES_AT_ONCE / MESSAGES_PER_SECOND
