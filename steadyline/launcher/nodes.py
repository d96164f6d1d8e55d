"""Keeps one node serving the launcher's socket, and changes it without dropping a call."""

import sys
from collections.abc import Callable, Sequence

from steadyline.launcher import link
from steadyline.launcher.supervisor import Child, Supervisor

# A replacement that keeps dying, perhaps of a mistake in `.env`, is given up on.
MOST_QUICK_DEATHS = 3


class Nodes:
    def __init__(self, supervisor: Supervisor, make_node: Callable[[int], Child]) -> None:
        self.link = link.LauncherLink()
        self._supervisor = supervisor
        self._make_node = make_node
        self._ready_pid = 0
        self._next: Child | None = None
        self._along_with: Sequence[Child] = ()
        self.current = self._start()

    def is_ready(self) -> bool:
        self.tend()
        return self.current.pid == self._ready_pid

    def replace(self, along_with: Sequence[Child] = ()) -> None:
        """The others are restarted only once the new node has shown that a start can succeed."""
        self._next = self._next or self._start()
        self._along_with = along_with or self._along_with

    def tend(self) -> None:
        for word, pid in self.link.messages():
            if word == link.REPLACE_ME and pid == self.current.pid:
                self.replace()
            elif word == link.READY:
                self._ready_pid = pid
                if self._next and pid == self._next.pid:
                    self._supervisor.retire(self.current, link.REPLACED)
                    self.current, self._next = self._next, None
                    for child in self._along_with:
                        child.send(child.stop_signal)
                    self._along_with = ()
        if self._next and self._next.quick_deaths >= MOST_QUICK_DEATHS:
            print("The new node does not start; its reason is above.", file=sys.stderr)
            self._supervisor.retire(self._next, self._next.stop_signal)
            self._next = None

    def _start(self) -> Child:
        return self._supervisor.start(self._make_node(self.link.descriptor))
