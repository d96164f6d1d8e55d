"""How a node speaks to the launcher that started it: datagrams over an inherited socket."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import suppress

READY, REPLACE_ME, HELLO, ALIVE = "ready", "replace", "hello", "alive"
# The launcher's one word to a node: another is ready on your socket, so stop accepting and drain.
REPLACED = signal.SIGUSR1


class LauncherLink:
    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._ours.setblocking(False)

    @property
    def descriptor(self) -> int:
        return self._theirs.fileno()

    def messages(self) -> Iterator[tuple[str, int]]:
        with suppress(BlockingIOError):
            while True:
                kind, pid = self._ours.recv(64).decode().split()
                yield kind, int(pid)

    def close(self) -> None:
        """Tells every node that no replacement will come. So does the launcher's death."""
        self._ours.close()


class NodeLink:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(False)

    def say_ready(self) -> None:
        self._send(READY)

    def say_alive(self) -> None:
        """Once a node has said this, it is killed if it stops saying it."""
        self._send(ALIVE)

    def ask_for_replacement(self) -> bool:
        return self._send(REPLACE_ME)

    def is_open(self) -> bool:
        return self._send(HELLO)

    def _send(self, kind: str) -> bool:
        try:
            self._socket.send(f"{kind} {os.getpid()}".encode())
        except BlockingIOError:
            return True
        except OSError:
            return False
        return True
