"""Keeps child processes running, and leaves none behind."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from enum import IntEnum, auto
from pathlib import Path
from typing import Any, Self

from steadyline.errors import SetupError
from steadyline.launcher import reaper

POLL_SECONDS = 0.02
# A child that had run for STABLE_SECONDS is restarted at once. Otherwise the delay doubles.
FIRST_RESTART_SECONDS = 0.5
LONGEST_RESTART_SECONDS = 5.0
STABLE_SECONDS = 10.0


class Stage(IntEnum):
    """The order in which children are stopped, so that none stops while another still needs it."""

    FIRST = auto()  # the demo's simulator, and nodes that have been replaced
    STEADYLINE = auto()  # nodes, the worker and beat
    SERVICES = auto()  # Postgres and Redis


class InterruptedStartError(Exception):
    """A signal asked the launcher to stop while it was still starting."""


@dataclass(eq=False)
class Child:
    """A supervised process: how to start and stop it, and the state that `Supervisor` keeps."""

    name: str
    command: Sequence[str]
    stage: Stage
    stop_signal: signal.Signals = signal.SIGTERM
    grace_seconds: float = 10.0
    log: Path | None = None  # Without a log, the child shares the launcher's output.
    options: dict[str, Any] = field(default_factory=dict)  # for Popen
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0.0
    restart_at: float | None = None
    quick_exits: int = 0
    retired: bool = False

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process else None

    def send(self, number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(number)

    def last_error(self) -> str:
        """Returns a sentence that quotes the log's last error, or else its last line."""
        lines = self.log.read_text(errors="replace").strip().splitlines() if self.log else []
        errors = [line for line in lines if "FATAL" in line or "error" in line] or lines
        return f" It said: {errors[-1].strip()}" if errors else ""


class Supervisor:
    """Restarts children that exit, with backoff, and stops them all when its `with` block ends."""

    def __init__(self, hold_fds: Sequence[int] = ()) -> None:
        """`hold_fds` stay open until the last child has gone, even if the launcher is killed."""
        self.children: list[Child] = []
        self.interrupts = 0
        self._hold_fds = hold_fds
        self._temporary_paths: list[str] = []
        self._reaper = self._start_reaper()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        interrupts = self.interrupts
        reaper.stop_all(self._stops(), self._temporary_paths, lambda: self.interrupts > interrupts)
        self._reaper.kill()
        self._reaper.communicate()
        for child in self.children:
            if child.process:
                child.process.poll()

    def interrupt(self, *_: object) -> None:
        """Handles a signal. The first signal stops the children in order; a second kills them."""
        self.interrupts += 1

    def remove_at_exit(self, path: Path) -> None:
        self._temporary_paths.append(str(path))
        self._update_reaper()

    def start(self, child: Child) -> Child:
        self.children.append(child)
        self._spawn(child)
        return child

    def run_once(self, child: Child) -> int:
        """Runs a child to its end without restarting it, and returns its exit status."""
        process = self.start(child).process
        assert process is not None
        while process.poll() is None:
            self._pause()
        self.children.remove(child)
        self._update_reaper()
        return process.returncode

    def wait_until_ready(self, child: Child, is_ready: Callable[[], bool], seconds: float) -> None:
        """Waits until `is_ready` returns True, or raises SetupError.

        The child may exit and be restarted several times meanwhile, because after a crash Postgres
        refuses to start until the last of its old processes has ended.
        """
        deadline = time.monotonic() + seconds
        while not is_ready():
            self.poll(announce=False)
            if time.monotonic() > deadline or child.quick_exits > 4:
                raise SetupError(f"{child.name} did not start.{child.last_error()}")
            self._pause()

    def retire(self, child: Child, number: signal.Signals) -> None:
        """Signals a child that is not to be restarted. It stays supervised until it has exited."""
        # At shutdown a retired node is stopped first. Twilio can no longer reach it, so it needs
        # its successor to be running and to answer for its calls.
        child.retired, child.restart_at, child.stage = True, None, Stage.FIRST
        child.send(number)

    def run(self, on_poll: Callable[[], None]) -> None:
        """Supervises the children until a signal interrupts, and calls `on_poll` in each round."""
        while not self.interrupts:
            self.poll()
            on_poll()
            time.sleep(POLL_SECONDS)

    def poll(self, announce: bool = True) -> None:
        """Restarts the reaper and any child that has exited, and forgets retired children."""
        if self._reaper.poll() is not None:
            self._reaper = self._start_reaper()
            self._update_reaper()
        now = time.monotonic()
        for child in self.children.copy():
            if child.retired:
                if child.process is None or child.process.poll() is not None:
                    self.children.remove(child)
                    self._update_reaper()
            elif child.restart_at is not None:
                if now >= child.restart_at:
                    self._spawn(child)
            elif child.process and (status := child.process.poll()) is not None:
                stable = now - child.started_at >= STABLE_SECONDS
                child.quick_exits = 0 if stable else min(child.quick_exits + 1, 10)
                backoff = FIRST_RESTART_SECONDS * 2 ** (child.quick_exits - 1)
                delay = min(backoff, LONGEST_RESTART_SECONDS)
                child.process, child.restart_at = None, now + (0 if stable else delay)
                self._update_reaper()
                if announce:
                    how = f"signal {-status}" if status < 0 else f"status {status}"
                    print(f"{child.name} ended with {how}; restarting it.", file=sys.stderr)

    def _pause(self) -> None:
        if self.interrupts:
            raise InterruptedStartError
        time.sleep(POLL_SECONDS)

    def _spawn(self, child: Child) -> None:
        with ExitStack() as stack:
            log = None
            if child.log:
                child.log.touch(0o600)
                log = stack.enter_context(child.log.open("ab"))
            # The child gets its own process session, so that Ctrl-C reaches only the launcher.
            child.process = subprocess.Popen(
                child.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **child.options,
            )
        child.started_at, child.restart_at = time.monotonic(), None
        self._update_reaper()

    def _start_reaper(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", reaper.__file__],
            stdin=subprocess.PIPE,
            bufsize=0,
            pass_fds=self._hold_fds,
            start_new_session=True,
        )

    def _stops(self) -> list[reaper.Stop]:
        return [
            reaper.Stop(child.process.pid, child.stage, child.stop_signal, child.grace_seconds)
            for child in self.children
            if child.process
        ]

    def _update_reaper(self) -> None:
        """Sends the reaper the current plan of what to stop and delete."""
        plan = {
            "stops": [asdict(stop) for stop in self._stops()],
            "leftovers": self._temporary_paths,
        }
        assert self._reaper.stdin is not None
        with suppress(BrokenPipeError):  # `poll` replaces a reaper that has died
            self._reaper.stdin.write(json.dumps(plan).encode() + b"\n")
