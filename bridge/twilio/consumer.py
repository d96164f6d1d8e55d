"""Receives a Media Stream."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from channels.consumer import AsyncConsumer

from bridge.call.events import BadMessage
from bridge.switchboard import Switchboard
from bridge.twilio import messages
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

    def __init__(self, switchboard: Switchboard) -> None:
        self._switchboard = switchboard

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await receive()
        if not self._switchboard.account.signed_upgrade(scope):
            logger.warning("Refused a stream: its signature is not Twilio's for the public URL")
            await send({"type": "websocket.close"})
            return
        await send({"type": "websocket.accept"})
        try:
            async with aclosing(self._messages(receive)) as inbound:
                if start := await self._start(inbound):
                    await self._carry(start, inbound, send)
        except RefusedError as refusal:
            logger.warning("Refused a stream: %s", refusal)
            with suppress(OSError, RuntimeError):
                await send({"type": "websocket.close", "code": 4003, "reason": str(refusal)})

    async def _start(self, inbound: AsyncIterator[messages.Message]) -> messages.Start | None:
        try:
            async with asyncio.timeout(START_SECONDS):
                async for message in inbound:
                    if isinstance(message, messages.Start):
                        return message
                    if not isinstance(message, BadMessage):
                        self._switchboard.bad_messages += 1
        except TimeoutError:
            raise RefusedError(f"it sent no start within {START_SECONDS:g} s") from None
        return None

    async def _carry(
        self, start: messages.Start, inbound: AsyncIterator[messages.Message], send: Send
    ) -> None:
        stream = Stream(start.stream_sid)
        line = await self._switchboard.admit(start, stream)
        if line is None:
            raise RefusedError("its token is wrong, used or expired, or its call cannot be taken")
        writer = asyncio.create_task(stream.write(send))
        try:
            async for message in inbound:
                line.from_stream(stream, message)
        finally:
            line.stream_closed(stream)
            writer.cancel()

    async def _messages(self, receive: Receive) -> AsyncGenerator[messages.Message, None]:
        allowance, counted_at, started = float(MESSAGES_AT_ONCE), time.monotonic(), False
        while (event := await receive())["type"] == "websocket.receive":
            text = event.get("text") or ""
            now = time.monotonic()
            allowance = min(allowance + (now - counted_at) * MESSAGES_PER_SECOND, MESSAGES_AT_ONCE)
            allowance, counted_at = (
                allowance - 1 - len(text or event.get("bytes") or "") // 1024,
                now,
            )
            if allowance < 0:
                raise RefusedError(f"it sent over {MESSAGES_PER_SECOND} messages a second")
            message = messages.decode(text)
            if isinstance(message, messages.Start):
                message, started = BadMessage() if started else message, True
            if isinstance(message, BadMessage):
                self._switchboard.bad_messages += 1
            if message is not None:
                yield message
