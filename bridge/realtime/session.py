"""One Realtime socket: one task reads it, and one writes to it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from bridge.call.events import (
    BadMessage,
    Failure,
    Pong,
    Remedy,
    SessionCreated,
    SessionEnded,
    SessionEvent,
    SignOfLife,
)
from bridge.realtime import errors, protocol
from bridge.realtime.provider import Provider

CLOSE_SECONDS = 1.0
QUEUE_LIMIT = 2000  # 40 s of the caller's frames


class Session:
    """Reports each event, and last of all `SessionEnded`, unless it was closed from our side."""

    def __init__(
        self,
        http: aiohttp.ClientSession,
        provider: Provider,
        model: str,
        report: Callable[[SessionEvent], None],
    ) -> None:
        self.provider = provider
        self.report = report
        self._queue: asyncio.Queue[str | float] = asyncio.Queue(QUEUE_LIMIT)
        self.task = asyncio.create_task(self._run(http, model))

    def send(self, message: str | float) -> None:
        """Queues an event, or a ping that carries the time at which it was sent."""
        # A full queue means a frozen socket, which the call notices and replays for.
        if not self._queue.full():
            self._queue.put_nowait(message)

    def close(self) -> None:
        self.task.cancel()

    async def _run(self, http: aiohttp.ClientSession, model: str) -> None:
        socket = await _connect(http, self.provider, model)
        if isinstance(socket, Failure):
            self.report(SessionEnded(socket, clean=False))
            return
        writer = asyncio.create_task(self._write(socket))
        try:
            ended = await self._read(socket)
            self.report(ended)  # looked up only now: a call may have taken over a spare meanwhile
        finally:
            writer.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await socket.close()

    async def _read(self, socket: aiohttp.ClientWebSocketResponse) -> SessionEnded:
        created = False
        while not self.task.cancelling():
            message = await socket.receive()
            event: SessionEvent = SignOfLife()
            match message.type:
                case WSMsgType.TEXT:
                    event = protocol.decode(message.data)
                case WSMsgType.PONG:
                    with suppress(ValueError):  # a pong may also be sent unasked
                        event = Pong(float(message.data))
                case WSMsgType.PING:
                    with suppress(OSError):
                        await socket.pong(message.data)
                case WSMsgType.BINARY:
                    event = BadMessage()
                case WSMsgType.CLOSE:
                    failure = errors.from_close(message.data or 1005, message.extra or "")
                    return SessionEnded(failure, clean=True)
                case WSMsgType.ERROR if (
                    getattr(message.data, "code", 0) == WSCloseCode.MESSAGE_TOO_BIG
                ):
                    return SessionEnded(Failure("message_too_big"), clean=True)
                case _:
                    break
            if isinstance(event, SessionCreated):
                event, created = BadMessage() if created else event, True
            self.report(event)
        return SessionEnded(Failure("connection_lost"), clean=False)

    async def _write(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        with suppress(OSError):  # the reader sees the same fault, and reports it
            while True:
                message = await self._queue.get()
                if isinstance(message, str):
                    await socket.send_str(message)
                else:
                    await socket.ping(repr(message).encode())


async def _connect(
    http: aiohttp.ClientSession, provider: Provider, model: str
) -> aiohttp.ClientWebSocketResponse | Failure:
    if not provider.api_key:
        return Failure("no_api_key", "OPENAI_API_KEY is not set", Remedy.GIVE_UP)
    try:
        return await provider.connect(http, model)
    except aiohttp.ClientResponseError as error:
        return errors.from_handshake(error.status)
    except (aiohttp.ClientError, OSError) as error:
        return Failure("connect_failed", type(error).__name__)
