"""Receives a Media Stream, and passes its messages to the call's runner."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from channels.consumer import AsyncConsumer

from bridge.call.events import BadMessage
from bridge.runtime.call_runner import CallRunner
from bridge.runtime.router import Router
from bridge.testcalls import sandbox, signatures
from bridge.twilio import messages, tokens
from bridge.twilio.account import Account
from bridge.twilio.stats import RequestStats
from bridge.twilio.stream import Stream
from common.direct import EXTENSION, Direct

logger = logging.getLogger(__name__)

START_SECONDS = 5.0
MESSAGES_BEFORE_START = 100  # Twilio sends one.
REFUSED_CODE = 4003
# The limit on a stream's rate. Twilio sends 50 small frames a second, and sends them in a burst
# after a delay. A message counts as one, plus one for each full kilobyte in it.
MESSAGES_PER_SECOND = 500
BURST_MESSAGES = 5000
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
        messages_left = MESSAGES_BEFORE_START
        try:
            async with asyncio.timeout(START_SECONDS):
                while (event := await receive())["type"] == "websocket.receive":
                    if (messages_left := messages_left - 1) < 0:
                        raise RefusedError("it sent too many messages before its start")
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

        receiver = _Receiver(runner, stream, self._stats)
        longest_seconds = sandbox.LONGEST_SECONDS if sandbox.is_test(start.call_sid) else None
        socket.give_messages_to(receiver.take)
        try:
            async with asyncio.timeout(longest_seconds):
                while (event := await receive())["type"] == "websocket.receive":
                    if not receiver.take(_content(event)):
                        raise RefusedError(f"it sent over {MESSAGES_PER_SECOND} messages a second")
        except TimeoutError:
            raise RefusedError("its test call has lasted too long") from None
        finally:
            socket.give_messages_to(None)
            runner.on_stream_closed(stream)


class _Receiver:
    """Passes a stream's messages to its call. It has slots, because it runs for every frame."""

    __slots__ = ("_empty_at", "_runner", "_stats", "_stream")

    def __init__(self, runner: CallRunner, stream: Stream, stats: RequestStats) -> None:
        self._runner = runner
        self._stream = stream
        self._stats = stats
        self._empty_at = 0.0  # When the leaky bucket that limits the rate will have drained.

    def take(self, text: bytes | str) -> bool:
        """Passes a message on, or returns False if the stream is over its rate."""
        now, empty_at = time.monotonic(), self._empty_at
        cost_seconds = (1 + len(text) // 1024) / MESSAGES_PER_SECOND
        self._empty_at = empty_at = (empty_at if empty_at > now else now) + cost_seconds
        if empty_at - now > _BURST_SECONDS:
            return False
        message = messages.decode(text)
        if isinstance(message, bytes):
            self._runner.on_audio(self._stream, message, now)
        elif isinstance(message, (messages.Start, BadMessage)):
            self._stats.note_bad_message()
            self._runner.on_stream_event(self._stream, BadMessage())
        elif message is not None:
            self._runner.on_stream_event(self._stream, message)
        return True


def _content(event: dict[str, Any]) -> bytes | str:
    return event.get("text") or event.get("bytes") or ""
