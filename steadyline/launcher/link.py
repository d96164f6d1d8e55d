"""Carries a node's messages to its launcher, as datagrams over an inherited socket pair."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import suppress

READY, REPLACE_ME, HELLO, ALIVE = "ready", "replace", "hello", "alive"
# The launcher's only message to a node is this signal. It means that another node is ready on the
# same socket, so this node should stop accepting and drain.
REPLACED = signal.SIGUSR1


class LauncherLink:
    """The launcher's end. All nodes inherit the other end, `descriptor`."""

    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._ours.setblocking(False)

    @property
    def descriptor(self) -> int:
        return self._theirs.fileno()

    def messages(self) -> Iterator[tuple[str, int]]:
        """Yields each waiting message as its kind and its sender's process id."""
        with suppress(BlockingIOError):
            while True:
                kind, pid = self._ours.recv(64).decode().split()
                yield kind, int(pid)

    def close(self) -> None:
        """Shows every node that no replacement will come, as the launcher's death also does."""
        self._ours.close()


class NodeLink:
    """A node's end."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(False)

    def say_ready(self) -> None:
        self._send(READY)

    def say_alive(self) -> None:
        """Reports that the node is running. After the first report, silence gets it killed."""
        self._send(ALIVE)

    def ask_for_replacement(self) -> bool:
        """Asks for a new node to take over. Returns False if the launcher is gone or stopping."""
        return self._send(REPLACE_ME)

    def is_open(self) -> bool:
        """Returns whether the launcher is still listening."""
        return self._send(HELLO)

    def _send(self, kind: str) -> bool:
        try:
            self._socket.send(f"{kind} {os.getpid()}".encode())
        except BlockingIOError:
            return True
        except OSError:
            return False
        return True
