"""Limits what one HTTP connection can cost a node in bytes, time and descriptors.

The guard stands between the socket and the server's parser. An ASGI middleware would come too
late, because Daphne reads a whole body before it calls the application.

A connection carries one request, and its response says `Connection: close`. So no connection
idles after a request, and no proxy can reuse one just as the node is closing it, or for a path that
belongs to the node's other process.
"""

import asyncio
import logging
import resource
from enum import Enum, auto
from http import HTTPStatus
from typing import Protocol

from django.db import Error

from steadyline.node.servers.body_limits import ANYBODY_BYTES, UPLOAD_BYTES, Head
from steadyline.node.servers.heads import HEAD_BYTES

logger = logging.getLogger(__name__)

# The headers may take this long to arrive, and then so may the body. More bytes do not extend it.
REQUEST_SECONDS = 10.0
# A large body from somebody who is logged in may take any time, with pauses up to this long.
UPLOAD_PAUSE_SECONDS = 60.0
# After a refusal, the client's bytes are discarded for this long before the connection closes.
# Closing while a client is still sending would reset the connection, so the client would lose the
# refusal, and a proxy would count the node as failed.
LINGER_SECONDS = 5.0
MOST_WAITING = 2048

# These are the guards of unauthenticated requests that are unfinished or refused, oldest first.
_waiting: dict["Guard", None] = {}
_receiving: set["Guard"] = set()


def most_waiting() -> int:
    """Returns how many unfinished requests a process may hold, and still have descriptors left."""
    return min(MOST_WAITING, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)


def is_receiving() -> bool:
    """Returns whether any request is still arriving."""
    return any(not each.is_over for each in _receiving)


class Connection(Protocol):
    """What the guard needs of a server's connection."""

    def parse(self, data: bytes) -> None: ...
    def write(self, data: bytes) -> None: ...
    def refuse(self, response: bytes) -> None: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...
    def close(self) -> None: ...


class Stage(Enum):
    HEAD = auto()
    BODY = auto()
    LOGIN = auto()  # Reading has paused until we know whether the sender may send more.
    LARGE_BODY = auto()
    OVER = auto()  # The request is whole or refused, and whatever else comes is discarded.


class Guard:
    """Applies the limits to one connection.

    It counts bytes as they are on the wire, so chunk headers and trailers count as body too."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stage = Stage.HEAD
        self._head = Head(b"", [])
        self._limit_bytes, self._read_bytes = HEAD_BYTES, 0
        self._unread = b""
        self._login_check: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(REQUEST_SECONDS, self._time_out)
        _waiting[self] = None
        _receiving.add(self)
        if len(_waiting) > most_waiting():
            next(iter(_waiting))._close()

    def data_received(self, data: bytes) -> None:
        """Feeds the parser up to the limit. The parser calls back `head_received` and `stop`."""
        if self._stage is Stage.LARGE_BODY:
            self._set_timer(UPLOAD_PAUSE_SECONDS)
        while data and self._stage not in (Stage.LOGIN, Stage.OVER):
            if (room := self._limit_bytes - self._read_bytes) > 0:
                piece, data = data[:room], data[room:]
                self._read_bytes += len(piece)
                self._connection.parse(piece)
            else:
                self._over_limit()
        if self._stage is Stage.LOGIN:
            self._unread += data
            self._connection.pause()
        elif self._stage is Stage.OVER:
            self._read_bytes += len(data)
            if self._read_bytes > UPLOAD_BYTES:
                self._close()

    def head_received(self, head: Head) -> bool:
        """Returns whether the server may go on with this request.

        The guard answers any `Expect` header. The server must not, because it would invite a body
        that may yet be refused.
        """
        if self._stage is not Stage.HEAD:
            return False
        self._stage, self._head = Stage.BODY, head
        self._limit_bytes, self._read_bytes = ANYBODY_BYTES, 0
        if head.declared_bytes > ANYBODY_BYTES:
            self._over_limit()
        else:
            self._invite_body()
        return not self.is_over

    def stop(self) -> None:
        """Cancels the timer once the request is complete or the connection has closed.

        The response has no deadline.
        """
        self._stage = Stage.OVER
        self._timer.cancel()
        _waiting.pop(self, None)
        _receiving.discard(self)
        if self._login_check:
            self._login_check.cancel()

    @property
    def is_over(self) -> bool:
        return self._stage is Stage.OVER

    def _over_limit(self) -> None:
        largest_bytes = self._head.largest_bytes
        if self._stage is Stage.HEAD:
            self._refuse(431, f"the URL and headers are over {_size(HEAD_BYTES)}")
        elif self._stage is Stage.LARGE_BODY:
            self._refuse(413, f"the body is over {_size(self._limit_bytes)}")
        elif largest_bytes == ANYBODY_BYTES or self._head.declared_bytes > largest_bytes:
            self._refuse(413, f"the body is over {_size(largest_bytes)}")
        else:
            self._stage = Stage.LOGIN
            self._login_check = asyncio.create_task(self._check_login())

    async def _check_login(self) -> None:
        try:
            allowed_bytes = await self._head.allowed_bytes()
        except Error:
            self._refuse(503, "your login cannot be checked, because Postgres does not answer")
            return
        if allowed_bytes == ANYBODY_BYTES or self._head.declared_bytes > allowed_bytes:
            advice = "Log in as an admin in another tab, and send it again"
            self._refuse(413, f"the body is over {_size(allowed_bytes)}. {advice}")
            return
        del _waiting[self]
        self._stage, self._limit_bytes = Stage.LARGE_BODY, allowed_bytes
        if self._head.declared_bytes:
            self._invite_body()
        unread, self._unread = self._unread, b""
        self._connection.resume()
        self.data_received(unread)

    def _invite_body(self) -> None:
        if self._head.awaits_continue:
            self._connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _refuse(self, status: int, reason: str) -> None:
        logger.warning("Refused a request: %s", reason)
        if self._login_check:
            self._login_check.cancel()
        self._stage, self._unread = Stage.OVER, b""
        self._set_timer(LINGER_SECONDS)
        self._connection.refuse(_response(status, f"Refused: {reason}.\n"))
        self._connection.resume()

    def _time_out(self) -> None:
        if self._stage in (Stage.HEAD, Stage.OVER):
            self._close()
        else:
            self._refuse(408, "the body did not arrive in time")

    def _set_timer(self, seconds: float) -> None:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._time_out)

    def _close(self) -> None:
        self.stop()
        self._connection.close()


def _response(status: int, text: str) -> bytes:
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        f"Content-Type: text/plain; charset=utf-8\r\nContent-Length: {len(text)}\r\n"
        f"Connection: close\r\n\r\n{text}"
    ).encode("ascii")


def _size(size_bytes: int) -> str:
    return f"{size_bytes >> 20} MB" if size_bytes >> 20 else f"{size_bytes >> 10} KB"
