"""Keeps nodes serving the launcher's sockets, and changes them without dropping a call."""

import signal
import sys
import time
from collections.abc import Callable, Sequence

from steadyline.launcher import link
from steadyline.launcher.frozen_nodes import FROZEN_SECONDS, FrozenNodes
from steadyline.launcher.supervisor import Child, Supervisor

# A replacement that keeps dying, perhaps of a mistake in `.env`, is given up on.
MOST_QUICK_DEATHS = 3


class Nodes:
    def __init__(self, supervisor: Supervisor, makers: Sequence[Callable[[int], Child]]) -> None:
        self.link = link.LauncherLink()
        self._supervisor = supervisor
        self._makers = makers
        self._watchdog = FrozenNodes()
        self._ready_pids: set[int] = set()
        self._leaving: list[Child] = []  # to be replaced, one at a time and in this order
        self._next: Child | None = None
        self._along_with: Sequence[Child] = ()
        self.current = [self._start(place) for place in range(len(makers))]

    def is_ready(self, node: Child) -> bool:
        self.tend()
        return node.pid in self._ready_pids

    def replace_all(self, along_with: Sequence[Child]) -> None:
        """The others are restarted only once a new node has shown that a start can succeed."""
        self._leaving += [node for node in self.current if node not in self._leaving]
        self._along_with = along_with

    def tend(self) -> None:
        for word, pid in self.link.messages():
            if word == link.REPLACE_ME:
                self._leaving += [
                    n for n in self.current if n.pid == pid and n not in self._leaving
                ]
            elif word == link.READY:
                self._ready_pids.add(pid)
            elif word == link.ALIVE:
                self._watchdog.heard(pid, time.monotonic())
        self._kill_frozen()
        self._ready_pids &= {child.pid for child in self._supervisor.children}
        if self._next and self._next.pid in self._ready_pids:
            old = self._leaving.pop(0)
            self._supervisor.retire(old, link.REPLACED)
            self.current[self.current.index(old)], self._next = self._next, None
            for child in self._along_with:
                child.send(child.stop_signal)
            self._along_with = ()
        elif self._next and self._next.quick_deaths >= MOST_QUICK_DEATHS:
            print("The new node does not start; its reason is above.", file=sys.stderr)
            self._supervisor.retire(self._next, self._next.stop_signal)
            self._next, self._leaving, self._along_with = None, [], ()
        if self._leaving and self._next is None:
            self._next = self._start(self.current.index(self._leaving[0]))

    def _kill_frozen(self) -> None:
        frozen = self._watchdog.frozen(time.monotonic())
        for child in self._supervisor.children:
            if child.pid in frozen:
                print(f"web has not run for {FROZEN_SECONDS:g} s; killing it.", file=sys.stderr)
                child.send(signal.SIGKILL)

    def _start(self, place: int) -> Child:
        return self._supervisor.start(self._makers[place](self.link.descriptor))
