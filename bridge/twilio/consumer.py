"""Receives a Media Stream, and passes its messages to the call's runner."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from channels.consumer import AsyncConsumer

from bridge.call.events import BadMessage
from bridge.runtime.router import Router
from bridge.testcalls import sandbox, signatures
from bridge.twilio import messages, tokens
from bridge.twilio.account import Account
from bridge.twilio.stats import RequestStats
from bridge.twilio.stream import Stream
from common.direct import EXTENSION, Direct

logger = logging.getLogger(__name__)

START_SECONDS = 5.0
REFUSED_CODE = 4003
# The limit on a stream's rate. Twilio sends 50 small frames a second, and sends them in a burst
# after a delay. A message counts as one, plus one for each full kilobyte in it.
MESSAGES_PER_SECOND = 500
BURST_MESSAGES = 5000
TOO_FAST = f"it sent over {MESSAGES_PER_SECOND} messages a second"
_BURST_SECONDS = BURST_MESSAGES / MESSAGES_PER_SECOND

Receive = Callable[[], Awaitable[dict[str, Any]]]


class RefusedError(Exception):
    """The stream is to be closed, for the reason in the message."""


class StreamConsumer(AsyncConsumer):
    """Serves one stream's WebSocket.

    It has a plain loop in place of Channels' dispatch, which waits for the shared database thread
    before every message. With that, one slow query would freeze every call.
    """

    def __init__(self, router: Router, account: Account, stats: RequestStats) -> None:
        self._router = router
        self._account = account
        self._stats = stats
        self._empty_at = 0.0  # When the leaky bucket of `_is_within_rate` will have drained.

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await receive()
        test_sid = signatures.signed_sid(self._account, scope)
        if not (test_sid or self._account.signed_upgrade(scope)):
            logger.warning("Refused a stream: its signature is not Twilio's for the public URL")
            await send({"type": "websocket.close"})
            return
        await send({"type": "websocket.accept"})
        try:
            if start := await self._wait_for_start(receive):
                if test_sid != (start.call_sid if sandbox.is_test(start.call_sid) else None):
                    raise RefusedError("its signature is not for this call")
                await self._carry(start, receive, scope["extensions"][EXTENSION])
        except RefusedError as refusal:
            logger.warning("Refused a stream: %s", refusal)
            await send({"type": "websocket.close", "code": REFUSED_CODE, "reason": str(refusal)})

    async def _wait_for_start(self, receive: Receive) -> messages.Start | None:
        """Returns the stream's `start` message, or None if the socket closes first."""
        try:
            async with asyncio.timeout(START_SECONDS):
                while (event := await receive())["type"] == "websocket.receive":
                    if not self._is_within_rate(len(_content(event)), time.monotonic()):
                        raise RefusedError(TOO_FAST)
                    message = messages.decode(_content(event))
                    if isinstance(message, messages.Start):
                        return message
                    if message is not None:
                        self._stats.note_bad_message()
        except TimeoutError:
            raise RefusedError(f"it sent no start within {START_SECONDS:g} s") from None
        return None

    async def _carry(self, start: messages.Start, receive: Receive, socket: Direct) -> None:
        """Joins the stream to its call, and passes on its messages until the socket closes."""
        stream = Stream(start.stream_sid, socket)
        ticket = tokens.redeem(start.token, start.call_sid)
        runner = await self._router.admit(ticket, stream) if ticket else None
        if runner is None:
            raise RefusedError("its token is wrong, used or expired, or its call cannot be taken")

        def take(text: bytes | str) -> bool:
            """Passes a message on, unless it is over the rate. This runs for every frame."""
            if not self._is_within_rate(len(text), now := time.monotonic()):
                return False
            message = messages.decode(text)
            if isinstance(message, bytes):
                runner.on_audio(stream, message, now)
            elif isinstance(message, (messages.Start, BadMessage)):
                self._stats.note_bad_message()
                runner.on_stream_event(stream, BadMessage())
            elif message is not None:
                runner.on_stream_event(stream, message)
            return True

        longest_seconds = sandbox.LONGEST_SECONDS if sandbox.is_test(start.call_sid) else None
        socket.take = take
        try:
            async with asyncio.timeout(longest_seconds):
                while (event := await receive())["type"] == "websocket.receive":
                    if not take(_content(event)):
                        raise RefusedError(TOO_FAST)
        except TimeoutError:
            raise RefusedError("its test call has lasted too long") from None
        finally:
            socket.take = None
            runner.on_stream_closed(stream)

    def _is_within_rate(self, size: int, now: float) -> bool:
        """A leaky bucket: allows MESSAGES_PER_SECOND, in bursts of up to BURST_MESSAGES."""
        start = self._empty_at if self._empty_at > now else now
        self._empty_at = empty_at = start + (1 + size // 1024) / MESSAGES_PER_SECOND
        return empty_at - now <= _BURST_SECONDS


def _content(event: dict[str, Any]) -> bytes | str:
    return event.get("text") or event.get("bytes") or ""
