"""Receives a Media Stream."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from channels.consumer import AsyncConsumer

from bridge.switchboard import Switchboard
from bridge.twilio import messages
from bridge.twilio.stream import Send, Stream

logger = logging.getLogger(__name__)

START_SECONDS = 5.0

Receive = Callable[[], Awaitable[dict[str, Any]]]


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
        async with aclosing(_messages(receive)) as inbound:
            try:
                async with asyncio.timeout(START_SECONDS):
                    start = await anext(
                        (m async for m in inbound if type(m) is messages.Start), None
                    )
            except TimeoutError:
                await _refuse(send, "it sent no start")
                return
            if start is not None:
                await self._carry(start, inbound, send)

    async def _carry(
        self, start: messages.Start, inbound: AsyncIterator[messages.Message], send: Send
    ) -> None:
        stream = Stream(start.stream_sid)
        line = self._switchboard.admit(start, stream)
        if line is None:
            await _refuse(send, "its token is wrong, used or expired")
            return
        writer = asyncio.create_task(stream.write(send))
        try:
            async for message in inbound:
                line.from_stream(stream, message)
        finally:
            line.stream_closed(stream)
            writer.cancel()


async def _messages(receive: Receive) -> AsyncGenerator[messages.Message, None]:
    while (event := await receive())["type"] == "websocket.receive":
        try:
            message = messages.decode(event.get("text") or "")
        except ValueError:
            continue
        if message is not None:
            yield message


async def _refuse(send: Send, reason: str) -> None:
    logger.warning("Refused a stream: %s", reason)
    with suppress(OSError):
        await send({"type": "websocket.close", "code": 4003})
