"""Reads a request's head, which is its first line and its headers, and leaves it in the socket."""

import re
import socket
from http.client import HTTPException, parse_headers
from io import BytesIO
from typing import Any

HEAD_BYTES = 16 * 1024

_END = re.compile(rb"\n\r?\n")
_FIRST_LINE = re.compile(rb"\s*\S+ ([^\s?]*)\??(\S*)")
_UPGRADE = re.compile(rb"\nupgrade: *websocket", re.IGNORECASE)


def peek(connection: socket.socket) -> bytes:
    """Returns what has arrived of a request, up to one byte more than a head may have."""
    try:
        return connection.recv(HEAD_BYTES + 1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError:
        return b""


def is_enough(start: bytes) -> bool:
    """Returns whether the head is either whole or too long, so that a server can answer it."""
    return len(start) > HEAD_BYTES or bool(_END.search(start))


def path(start: bytes) -> str:
    line = _FIRST_LINE.match(start)
    return line[1].decode("latin-1") if line else ""


def websocket_scope(start: bytes) -> dict[str, Any] | None:
    """Returns the ASGI scope of a request for a WebSocket, or None for any other request."""
    end, line = _END.search(start, 0, HEAD_BYTES), _FIRST_LINE.match(start)
    if not (end and line and _UPGRADE.search(start, 0, end.start())):
        return None
    try:
        found = parse_headers(BytesIO(start[: end.end()].partition(b"\n")[2]))
    except HTTPException:
        return None
    if found.get("Content-Length", "0") != "0" or "Transfer-Encoding" in found:
        return None  # The HTTP server has the limits for a body.
    return {
        "type": "websocket",
        "asgi": {"version": "3.0"},
        "path": path(start),
        "query_string": line[2],
        "headers": [
            (name.lower().encode("latin-1"), value.strip().encode("latin-1"))
            for name, value in found.raw_items()
        ],
    }
