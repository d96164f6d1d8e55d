"""Keeps one child in each slot, and retires a child only once its successor is ready."""

import signal
import time
from collections.abc import Callable, Sequence
from typing import Generic

from steadyline.processes import link
from steadyline.processes.children import C, Children
from steadyline.processes.frozen import FROZEN_SECONDS, FrozenChildren

# A replacement that keeps exiting, perhaps over a mistake in `.env`, is given up.
MOST_QUICK_EXITS = 3


class Slots(Generic[C]):
    """Each factory makes the child of one slot, given the descriptor of its link."""

    def __init__(self, children: Children[C], factories: Sequence[Callable[[int], C]]) -> None:
        self.link = link.ParentLink()
        self.current: list[C] = []
        self._children = children
        self._factories = factories
        self._frozen = FrozenChildren()
        self._ready_pids: set[int] = set()
        self._to_replace: list[C] = []  # These are replaced one at a time, in this order.
        self._replacement: C | None = None
        self._restart_after: Sequence[C] = ()
        self._is_replacing = True

    def fill(self) -> None:
        self.current = [self._start(index) for index in range(len(self._factories))]

    def has_started(self, child: C) -> bool:
        """Returns whether the child has begun to say that it is alive. It may not be ready yet."""
        return self._frozen.is_watched(child.pid)

    def is_ready(self, child: C) -> bool:
        return child.pid in self._ready_pids

    def replace_all(self, restart_after: Sequence[C]) -> None:
        """Begins a rolling restart.

        The children in `restart_after` are restarted only when the first successor is ready, which
        shows that the new code and configuration can start.
        """
        self._to_replace += [child for child in self.current if child not in self._to_replace]
        self._restart_after = restart_after

    def stop_replacing(self) -> None:
        """Gives up any replacement that is under way, and starts no other."""
        self._is_replacing = False
        self._give_up()

    def poll(self) -> list[tuple[str, int]]:
        """Kills frozen children, advances any replacement, and returns the new messages."""
        messages = list(self.link.messages())
        for kind, pid in messages:
            if kind == link.REPLACE_ME and self._is_replacing:
                self._to_replace += [
                    each
                    for each in self.current
                    if each.pid == pid and each not in self._to_replace
                ]
            elif kind == link.READY:
                self._ready_pids.add(pid)
            elif kind == link.ALIVE:
                self._frozen.mark_alive(pid, time.monotonic())
        self._kill_frozen()
        self._ready_pids &= {child.pid for child in self._children.children}
        if self._replacement and self.is_ready(self._replacement):
            old = self._to_replace.pop(0)
            self._children.retire(old, link.REPLACED)
            self.current[self.current.index(old)], self._replacement = self._replacement, None
            for child in self._restart_after:
                child.send(child.stop_signal)
            self._restart_after = ()
        elif self._replacement and self._replacement.quick_exits >= MOST_QUICK_EXITS:
            name = self._replacement.name
            self._children.report(f"The new {name} does not start; its reason is above.")
            self._give_up()
        if self._to_replace and self._replacement is None:
            self._start_replacement(self._to_replace[0])
        return messages

    def _start_replacement(self, old: C) -> None:
        try:
            self._replacement = self._start(self.current.index(old))
        except OSError as error:  # A factory may need descriptors, and there may be none left.
            self._children.report(f"The new {old.name} does not start: {error}")
            self._give_up()

    def _give_up(self) -> None:
        if self._replacement:
            self._children.retire(self._replacement, self._replacement.stop_signal)
        self._replacement, self._to_replace, self._restart_after = None, [], ()

    def _kill_frozen(self) -> None:
        frozen = self._frozen.frozen(time.monotonic())
        for child in self._children.children:
            if child.pid in frozen:
                seconds = f"{FROZEN_SECONDS:g} s"
                self._children.report(f"{child.name} has not run for {seconds}; killing it.")
                child.send(signal.SIGKILL)

    def _start(self, index: int) -> C:
        return self._children.start(self._factories[index](self.link.descriptor))
