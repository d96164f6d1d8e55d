"""Starts child processes, and restarts those that exit."""

import signal
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Generic, Protocol, TypeVar

# A child that had run for STABLE_SECONDS is restarted at once. Otherwise the delay doubles.
FIRST_RESTART_SECONDS = 0.5
LONGEST_RESTART_SECONDS = 5.0
STABLE_SECONDS = 10.0


class Process(Protocol):
    """The part of `subprocess.Popen` that supervision needs."""

    pid: int

    def poll(self) -> int | None: ...
    def send_signal(self, number: int, /) -> None: ...


@dataclass(eq=False)
class Child:
    """A supervised process, through all its restarts. A subclass says how it is started."""

    name: str
    _: KW_ONLY
    stop_signal: signal.Signals = signal.SIGTERM
    process: Process | None = None
    started_at: float = 0.0
    restart_at: float | None = None
    quick_exits: int = 0
    last_ending: str = ""  # This says how its last process ended, or why none could be started.
    retired_with: signal.Signals | None = None

    @property
    def retired(self) -> bool:
        return self.retired_with is not None

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process else None

    def spawn(self) -> Process:
        raise NotImplementedError

    def send(self, number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(number)


C = TypeVar("C", bound=Child)


class Children(Generic[C]):
    """Restarts children that exit, with backoff. `report` is given a sentence about each exit."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self.children: list[C] = []
        self.report = report

    def start(self, child: C) -> C:
        self.children.append(child)
        self._spawn(child)
        return child

    def retire(self, child: C, number: signal.Signals) -> None:
        """Signals a child that is not to be restarted. It stays supervised until it has exited."""
        child.retired_with, child.restart_at = number, None
        child.send(number)

    def poll(self, announce: bool = True) -> None:
        """Restarts any child that has exited, and forgets retired children that have."""
        for child in self.children.copy():
            status = child.process.poll() if child.process else None
            if status is not None:
                how = f"signal {-status}" if status < 0 else f"status {status}"
                child.last_ending = f"{child.name} (process {child.pid}) ended with {how}"
            if child.retired_with and (child.process is None or status is not None):
                self.children.remove(child)
                self._on_change()
                if status and status != -child.retired_with:
                    self.report(f"{child.last_ending} while it was leaving.")
            elif status is not None:
                self._plan_restart(child)
                if announce:
                    count = child.quick_exits
                    again = f", after {count} short runs in a row" if count > 1 else ""
                    self.report(f"{child.last_ending}{again}; restarting it.")
            if child.restart_at is not None and time.monotonic() >= child.restart_at:
                self._spawn(child)

    def _plan_restart(self, child: C) -> None:
        now = time.monotonic()
        stable = now - child.started_at >= STABLE_SECONDS
        child.quick_exits = 0 if stable else child.quick_exits + 1
        backoff = FIRST_RESTART_SECONDS * 2 ** min(child.quick_exits - 1, 10)
        delay = 0 if stable else min(backoff, LONGEST_RESTART_SECONDS)
        child.process, child.restart_at = None, now + delay
        self._on_change()

    def _spawn(self, child: C) -> None:
        """Starts the child's process. A failure counts as a quick exit, and spares the others."""
        child.started_at, child.restart_at = time.monotonic(), None
        try:
            child.process = child.spawn()
        except OSError as error:  # The machine may have no memory or process ids left.
            child.last_ending = f"{child.name} could not be started: {error}"
            self.report(child.last_ending)
            self._plan_restart(child)
        self._on_change()

    def _on_change(self) -> None:
        """Is called whenever a process has started or gone, for a subclass that needs to know."""
