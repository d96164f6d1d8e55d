"""Passes accepted connections from the main process to a child.

The child gets the socket itself, so the main process copies none of its bytes.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

# A child takes this many connections in one turn of its event loop, so that audio runs in between.
AT_ONCE = 4


class Handoff:
    """A queue of connections in the kernel.

    The main process holds both ends, so connections wait in the queue while the child restarts.
    """

    def __init__(self) -> None:
        self._sender, self._receiver = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._sender.setblocking(False)
        self._receiver.setblocking(False)

    def put(self, connection: socket.socket) -> bool:
        """Queues a copy of the connection. Returns False if there is no room for it."""
        try:
            socket.send_fds(self._sender, [b"."], [connection.fileno()])
        except OSError:
            return False
        return True

    def take_each(self, serve: Callable[[socket.socket], None]) -> None:
        """Has the running event loop give each queued connection to `serve`, from now on."""

        def take() -> None:
            with suppress(BlockingIOError):
                for _ in range(AT_ONCE):
                    # No descriptor arrives if this process has run out of them.
                    for descriptor in socket.recv_fds(self._receiver, 1, 1)[1]:
                        serve(socket.socket(fileno=descriptor))

        asyncio.get_running_loop().add_reader(self._receiver, take)

    def close(self) -> None:
        self._sender.close()
        self._receiver.close()
