"""What the four clients share: a caller's line, the agent's instructions and its one tool.

Each client is a program that serves lines on `PORT`. A line is a WebSocket. Its query gives the
Realtime URL, the key, the instructions and the audio format. Binary messages are audio, each way.
Text messages tell the benchmark of the tool's runs, and of the errors that the client saw.
"""

import asyncio
import json
import logging
import os
import time
from contextlib import suppress
from contextvars import ContextVar

from aiohttp import web

MODEL = "gpt-realtime-2.1"
OPENING = "Greet the caller."
PCM_RATE = 24000
TOOL_SECONDS = 1.5
LATE_SECONDS = 1

_current = ContextVar("line", default=None)


class Line:
    def __init__(self, socket, query):
        self.url, self.key = query["url"], query["key"]
        self.instructions, self.format = query["instructions"], query["format"]
        self.bytes_per_ms = 48 if self.format == "audio/pcm" else 8
        self.played_bytes = 0
        self.unplayed = bytearray()
        self._socket, self._reference = socket, query["reference"]
        self._outbox = asyncio.Queue()
        self._progress = asyncio.Event()

    async def microphone(self):
        """Yields the caller's audio until they hang up. Its pace also drives the speaker."""
        self.tell("ready")
        due_at = time.monotonic()
        async for message in self._socket:
            due_at += len(message.data) / self.bytes_per_ms / 1000
            if time.monotonic() > due_at + LATE_SECONDS:
                due_at = time.monotonic()
                self.tell("late")
            if played := bytes(self.unplayed[: len(message.data)]):
                del self.unplayed[: len(played)]
                self.played_bytes += len(played)
                self._outbox.put_nowait(played)
            self._progress.set()
            yield message.data

    async def played_down_to(self, ms):
        while len(self.unplayed) > ms * self.bytes_per_ms:
            self._progress.clear()
            await self._progress.wait()

    async def book_table(self, people):
        self.tell("tool", people)
        await asyncio.sleep(TOOL_SECONDS)
        return f"Booked, with the reference {self._reference}."

    def tell(self, kind, detail=""):
        self._outbox.put_nowait(json.dumps([kind, str(detail)]))

    async def write(self):
        with suppress(ConnectionError):
            while message := await self._outbox.get():
                text = isinstance(message, str)
                await (self._socket.send_str if text else self._socket.send_bytes)(message)


class Reporter(logging.Handler):
    """Reports what a library logs to the line whose task logged it."""

    def emit(self, record):
        if line := _current.get():
            cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
            kind = "error" if record.levelno >= logging.ERROR else "warning"
            line.tell(kind, f"{record.getMessage()}{cause}")


def serve(converse):
    """Runs `converse(line)` for each line, until the process is killed."""

    async def answer(request):
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        _current.set(line := Line(socket, request.query))
        writing = asyncio.create_task(line.write())
        try:
            await converse(line)
        except Exception as error:
            line.tell("error", repr(error))
        line.tell("ended")
        await asyncio.wait([writing], timeout=1)
        writing.cancel()
        return socket

    logging.basicConfig(handlers=[Reporter()], level=logging.WARNING, force=True)
    app = web.Application()
    app.add_routes([web.get("/", answer)])
    web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), print=None, access_log=None)


async def until_either_ends(*jobs):
    tasks = [asyncio.create_task(job) for job in jobs]
    done, running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in running:
        task.cancel()
    # An error that is not taken here would be logged at a collection, and so told to another line.
    await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
