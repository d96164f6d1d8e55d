"""Keeps a node on each of the launcher's sockets, and replaces nodes without dropping a call."""

import signal
import sys
import time
from collections.abc import Callable, Sequence

from steadyline.launcher import link
from steadyline.launcher.frozen_nodes import FROZEN_SECONDS, FrozenNodes
from steadyline.launcher.supervisor import Child, Supervisor

# The launcher gives up on a replacement that keeps exiting, perhaps over a mistake in `.env`.
MOST_QUICK_EXITS = 3


class Nodes:
    """The launcher's nodes. Each factory makes one socket's node, given the link's descriptor."""

    def __init__(self, supervisor: Supervisor, factories: Sequence[Callable[[int], Child]]) -> None:
        self.link = link.LauncherLink()
        self._supervisor = supervisor
        self._factories = factories
        self._frozen_nodes = FrozenNodes()
        self._ready_pids: set[int] = set()
        self._to_replace: list[Child] = []  # These are replaced one at a time, in this order.
        self._replacement: Child | None = None
        self._restart_after: Sequence[Child] = ()
        self.current = [self._start(index) for index in range(len(factories))]

    def is_ready(self, node: Child) -> bool:
        self.poll()
        return node.pid in self._ready_pids

    def replace_all(self, restart_after: Sequence[Child]) -> None:
        """Begins a rolling restart of the nodes.

        The children in `restart_after` are restarted only when the first new node is ready, which
        shows that the new code and configuration can start.
        """
        self._to_replace += [node for node in self.current if node not in self._to_replace]
        self._restart_after = restart_after

    def poll(self) -> None:
        """Reads the nodes' messages, kills frozen nodes, and advances any replacement."""
        for kind, pid in self.link.messages():
            if kind == link.REPLACE_ME:
                self._to_replace += [
                    n for n in self.current if n.pid == pid and n not in self._to_replace
                ]
            elif kind == link.READY:
                self._ready_pids.add(pid)
            elif kind == link.ALIVE:
                self._frozen_nodes.mark_alive(pid, time.monotonic())
        self._kill_frozen()
        self._ready_pids &= {child.pid for child in self._supervisor.children}
        if self._replacement and self._replacement.pid in self._ready_pids:
            old = self._to_replace.pop(0)
            self._supervisor.retire(old, link.REPLACED)
            self.current[self.current.index(old)], self._replacement = self._replacement, None
            for child in self._restart_after:
                child.send(child.stop_signal)
            self._restart_after = ()
        elif self._replacement and self._replacement.quick_exits >= MOST_QUICK_EXITS:
            print("The new node does not start; its reason is above.", file=sys.stderr)
            self._supervisor.retire(self._replacement, self._replacement.stop_signal)
            self._replacement, self._to_replace, self._restart_after = None, [], ()
        if self._to_replace and self._replacement is None:
            self._replacement = self._start(self.current.index(self._to_replace[0]))

    def _kill_frozen(self) -> None:
        frozen = self._frozen_nodes.frozen(time.monotonic())
        for child in self._supervisor.children:
            if child.pid in frozen:
                print(f"web has not run for {FROZEN_SECONDS:g} s; killing it.", file=sys.stderr)
                child.send(signal.SIGKILL)

    def _start(self, index: int) -> Child:
        return self._supervisor.start(self._factories[index](self.link.descriptor))
