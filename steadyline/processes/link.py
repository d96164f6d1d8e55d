"""Carries a child's messages to its parent, as datagrams over an inherited socket pair.

A launcher goes on running while its nodes are upgraded, so the messages and signals never change.
"""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import suppress

READY, REPLACE_ME, HELLO, ALIVE = "ready", "replace", "hello", "alive"
# A parent answers with signals. This one means that a successor is ready and gets the new
# connections, so the child should finish its work and exit.
REPLACED = signal.SIGUSR1


class ParentLink:
    """The parent's end. All its children inherit the other end, `descriptor`."""

    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._ours.setblocking(False)

    @property
    def descriptor(self) -> int:
        return self._theirs.fileno()

    def fileno(self) -> int:
        """Returns the descriptor that is readable while a message waits."""
        return self._ours.fileno()

    def messages(self) -> Iterator[tuple[str, int]]:
        """Yields each waiting message as its kind and its sender's process id."""
        with suppress(BlockingIOError):
            while True:
                kind, pid = self._ours.recv(64).decode().split()
                yield kind, int(pid)

    def close(self) -> None:
        """Shows every child that no replacement will come, as the parent's death also does."""
        self._ours.close()


class ChildLink:
    """A child's end."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(False)

    def say_ready(self) -> None:
        self.say(READY)

    def say_alive(self) -> None:
        """Reports that the child is running. After the first report, silence gets it killed."""
        self.say(ALIVE)

    def ask_for_replacement(self) -> bool:
        """Asks for a successor to take over. Returns False if the parent has closed the link."""
        return self.say(REPLACE_ME)

    def is_open(self) -> bool:
        """Returns whether the parent is still listening."""
        return self.say(HELLO)

    def say(self, kind: str) -> bool:
        """Sends a message, and returns whether the parent is still listening."""
        try:
            self._socket.send(f"{kind} {os.getpid()}".encode())
        except BlockingIOError:
            return True
        except OSError:
            return False
        return True
