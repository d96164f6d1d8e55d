"""One Media Streams WebSocket, from Twilio's side."""

import asyncio
import base64
import secrets
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import aiohttp
import orjson

from simulator import ulaw
from simulator.phone.interpretations import Interpretations
from simulator.phone.playback import Playback
from simulator.phone.problem import Problem

# A minute of frames. A bridge that falls further behind than this loses audio.
OUTBOX_LIMIT = 3000
STOP_SECONDS = 1
BROKEN = 31903
CLOSED_BY_SERVER = 31921


def new_sid(prefix: str) -> str:
    return prefix + secrets.token_hex(16)


class Stream:
    def __init__(
        self,
        sid: str,
        websocket: aiohttp.ClientWebSocketResponse,
        playback: Playback,
        clock: Callable[[], float],
        errors: list[Problem],
    ) -> None:
        self.sid = sid
        self.port: int = websocket.get_extra_info("sockname", ("", 0))[1]
        self.sends_frames = True
        self.returns_marks = True
        self._websocket = websocket
        self._playback = playback
        self._clock = clock
        self._errors = errors
        self._logged: set[int] = set()
        self._outbox: deque[bytes] = deque()
        self._pending = asyncio.Event()
        self._stopped = asyncio.Event()
        self._hears_close = asyncio.Event()
        self._hears_close.set()
        self._lost: Problem | None = None
        self._over = False
        self._sequence = 0
        self._chunks = 0
        self._ticks = 0

    def start(self, ids: dict[str, str], parameters: dict[str, str]) -> None:
        self._outbox.append(b'{"event":"connected","protocol":"Call","version":"1.0.0"}')
        media_format = {"encoding": "audio/x-mulaw", "sampleRate": ulaw.RATE, "channels": 1}
        self._post(
            "start",
            **ids,
            streamSid=self.sid,
            tracks=["inbound"],
            mediaFormat=media_format,
            customParameters=parameters,
        )

    def tick(self, frame: bytes | None) -> None:
        """Sends the caller's next 20 ms, if any, and the marks that have been played."""
        if frame and self.sends_frames:
            self._chunks += 1
            self._post(
                "media",
                track="inbound",
                chunk=str(self._chunks),
                timestamp=str(self._ticks * ulaw.FRAME_MS),
                payload=base64.b64encode(frame).decode(),
            )
        self._ticks += 1
        self._return_marks()

    def press(self, digit: str) -> None:
        self._post("dtmf", track="inbound_track", digit=digit)

    def hear_close(self, hears: bool) -> None:
        if hears:
            self._hears_close.set()
        else:
            self._hears_close.clear()

    def stop(self) -> None:
        self._stopped.set()

    def abort(self) -> None:
        """Ends the TCP connection with no `stop` and no close frame."""
        self._hears_close.set()
        if connection := self._websocket.get_extra_info("socket"):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    async def run(
        self, interrupted: asyncio.Event, ids: dict[str, str], interpretations: Interpretations
    ) -> Problem | None:
        """Carries the call until the stream ends. Returns None if Twilio ended it, or else the
        problem that broke it."""
        try:
            async with asyncio.TaskGroup() as group:
                writing = group.create_task(self._write())
                jobs = (self._watch(), interrupted.wait(), self._stopped.wait())
                endings = [group.create_task(job) for job in jobs]
                await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
                lost = self._lost if self._hears_close.is_set() else None
                self._fall_silent()
                writing.cancel()
                if self._lost is None:
                    if interpretations.sends_stop or self._stopped.is_set():
                        self._post("stop", **ids)
                else:
                    self._outbox.clear()
                    if lost is None:
                        # Half-open, so the bridge's close goes unanswered.
                        self.abort()
                # If the reader were cancelled first, aiohttp would not wait for the reply to the
                # close.
                await self._close()
                for task in endings:
                    task.cancel()
            return lost
        finally:
            self.abort()

    async def _watch(self) -> None:
        self._lost = await self._read()
        await self._hears_close.wait()

    def _fall_silent(self) -> None:
        self._over = True
        self.sends_frames = False
        self._playback.advance(self._clock())
        self._playback.drop()
        self._playback.take_due_marks()

    async def _close(self) -> None:
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await self._flush()
                await self._websocket.close()

    def _post(self, event: str, **body: object) -> None:
        if len(self._outbox) >= OUTBOX_LIMIT:
            self._log(Problem(31930, "The bridge does not read, so audio was dropped"))
            return
        self._sequence += 1
        envelope = {"event": event, "sequenceNumber": str(self._sequence), "streamSid": self.sid}
        self._outbox.append(orjson.dumps({**envelope, event: body}))
        self._pending.set()

    def _return_marks(self) -> None:
        if self.returns_marks:
            for name in self._playback.take_due_marks():
                self._post("mark", name=name)

    def _log(self, problem: Problem) -> None:
        """Logs a warning, unless this stream has already logged one of its kind, as Twilio does."""
        if problem.code not in self._logged:
            self._logged.add(problem.code)
            self._errors.append(problem)

    async def _flush(self) -> None:
        while self._outbox:
            await self._websocket.send_frame(self._outbox.popleft(), aiohttp.WSMsgType.TEXT)

    async def _write(self) -> None:
        # The reader is the one to report a lost connection.
        with suppress(ConnectionError):
            while True:
                await self._pending.wait()
                self._pending.clear()
                await self._flush()

    async def _read(self) -> Problem:
        while True:
            # Answering a ping fails if the connection has just gone.
            try:
                message = await self._websocket.receive()
            except ConnectionError:
                return Problem(BROKEN, "The connection broke")
            match message.type:
                case aiohttp.WSMsgType.TEXT:
                    try:
                        self._obey(message.data)
                    except Problem as problem:
                        self._log(problem)
                case aiohttp.WSMsgType.BINARY:
                    self._log(Problem(31950, "A binary frame was sent"))
                case aiohttp.WSMsgType.CLOSE:
                    return Problem(
                        CLOSED_BY_SERVER, f"The server closed the socket with {message.data}"
                    )
                case _:
                    return Problem(BROKEN, "The connection broke")

    def _obey(self, text: str) -> None:
        if self._over:
            return
        invalid = Problem(31951, f"Invalid message: {text:.200}")
        try:
            message = orjson.loads(text)
        except orjson.JSONDecodeError:
            raise invalid from None
        if not isinstance(message, dict) or message.pop("streamSid", None) != self.sid:
            raise invalid
        self._playback.advance(self._clock())
        match message:
            case {"event": "media", "media": {"payload": str(payload), **inner}, **outer} if not (
                inner or outer
            ):
                try:
                    self._playback.add(base64.b64decode(payload, validate=True))
                except ValueError:
                    raise invalid from None
            case {"event": "mark", "mark": {"name": str(name), **inner}, **outer} if not (
                inner or outer
            ):
                self._playback.mark(name)
            case {"event": "clear", **outer} if not outer:
                self._playback.clear()
            case _:
                raise invalid
        self._return_marks()
