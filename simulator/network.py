"""A network with delay and stalls, which can stand between a bridge and either of its peers."""

import asyncio
import time
from contextlib import suppress
from random import Random
from typing import Self

from yarl import URL

from simulator import loopback

READ_BYTES = 64 * 1024
# A sender is held back once this many reads are on their way, as TCP's window would hold it.
READS_IN_FLIGHT = 1000


class Network:
    """Relays TCP from `url` to `target_url`, as an async context manager.

    Nothing is lost or reordered. TCP shows a lost packet as a stall, after which the delayed bytes
    arrive in a burst, and this class imitates that.
    """

    def __init__(self, target_url: str, round_trip_seconds: float = 0.15) -> None:
        loopback.require_loopback(target_url)
        self.url = ""
        self.round_trip_seconds = round_trip_seconds
        # The length of each stall so far, in seconds.
        self.stalls: list[float] = []
        self._target = URL(target_url)
        self._stalled_until = 0.0
        self._trigger: tuple[bytes, float] | None = None
        self._connections: set[asyncio.Task[None]] = set()
        self._random_stalls: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = str(self._target.with_host("127.0.0.1").with_port(port))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._server.close()
        self.stop_stalling()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def stall(self, seconds: float) -> None:
        """Delivers nothing for this long, in either direction, on any connection."""
        self.stalls.append(seconds)
        self._stalled_until = max(self._stalled_until, time.monotonic() + seconds)

    def stall_at(self, text: str, seconds: float) -> None:
        """Stalls just before this text is next delivered, as if its packet had been lost.

        The bytes before it are delivered. A WebSocket client masks what it sends, so on a WebSocket
        only the server's text can be found.
        """
        self._trigger = text.encode(), seconds

    def stall_at_random(
        self, longest_seconds: float = 1.5, every_seconds: float = 3, seed: int = 0
    ) -> None:
        """Stalls repeatedly, with gaps of `every_seconds` on average between the stalls.

        The same seed gives the same stalls. A gap is never under a third of the average, so two
        stalls cannot merge into one that is longer than `longest_seconds`.
        """

        async def keep_stalling(random: Random) -> None:
            while True:
                await asyncio.sleep(every_seconds * random.uniform(1 / 3, 5 / 3))
                self.stall(seconds := random.uniform(0, longest_seconds))
                await asyncio.sleep(seconds)

        self.stop_stalling()
        self._random_stalls = asyncio.create_task(keep_stalling(Random(seed)))

    def stop_stalling(self) -> None:
        """Begins no more random stalls. One that has begun runs its course."""
        if self._random_stalls:
            self._random_stalls.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._relay(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers = [writer]
        try:
            with suppress(OSError):
                await self._wait_until(time.monotonic() + self.round_trip_seconds)  # the handshake
                far_reader, far_writer = await asyncio.open_connection(
                    self._target.host, self._target.port
                )
                writers.append(far_writer)
                await asyncio.gather(
                    self._carry(reader, far_writer), self._carry(far_reader, writer)
                )
        finally:
            for each in writers:
                each.close()

    async def _carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        """Carries one direction. The end of the connection is delayed just as its bytes are."""
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(READS_IN_FLIGHT)

        async def depart() -> None:
            with suppress(OSError):
                while data := await source.read(READ_BYTES):
                    await in_flight.put((time.monotonic() + self.round_trip_seconds / 2, data))
            await in_flight.put((time.monotonic() + self.round_trip_seconds / 2, b""))

        departing = asyncio.create_task(depart())
        try:
            with suppress(OSError):
                while True:
                    due_at, data = await in_flight.get()
                    await self._wait_until(due_at)
                    if not data:
                        sink.write_eof()
                        return
                    if self._trigger and (index := data.find(self._trigger[0])) >= 0:
                        sink.write(data[:index])
                        self.stall(self._trigger[1])
                        data, self._trigger = data[index:], None
                        await self._wait_until(due_at)
                    sink.write(data)
                    await sink.drain()
        finally:
            departing.cancel()

    async def _wait_until(self, due_at: float) -> None:
        """Waits for that time, and for any stall that has begun by then to end."""
        while (seconds := max(due_at, self._stalled_until) - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(seconds)
