"""Stops the launcher's children, even when the launcher itself has been killed.

Run as a program, the reaper reads from a pipe that only the launcher holds open. Each line is a
plan of what to stop and delete. The pipe closes however the launcher ends, and the reaper then
carries out the last plan.
"""

import json
import shutil
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Stop:
    """How to stop one child."""

    pid: int
    stage: int  # lower stages are stopped first
    signal: int
    grace_seconds: float


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stop_all(
    stops: list[Stop], temporary_paths: list[str], should_hurry: Callable[[], bool]
) -> None:
    """Stops the children stage by stage, and then deletes the temporary paths.

    Each child gets its signal and its grace time. After that time, or once `should_hurry` returns
    True, the child and its descendants are killed.
    """
    for _, stage in groupby(sorted(stops, key=lambda stop: stop.stage), lambda stop: stop.stage):
        started_at = time.monotonic()
        for grace_seconds, tree in [(stop.grace_seconds, _signal(stop)) for stop in stage]:
            _wait(tree, started_at + grace_seconds, should_hurry)
            for process in tree:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            _wait(tree, time.monotonic() + 5, lambda: False)
    for path in map(Path, temporary_paths):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _signal(stop: Stop) -> list[psutil.Process]:
    """Signals a child, waking it if it is suspended. Returns the child and its descendants."""
    try:
        process = psutil.Process(stop.pid)
        tree = [process, *process.children(recursive=True)]
        process.send_signal(stop.signal)
        process.send_signal(signal.SIGCONT)
    except psutil.NoSuchProcess:
        return []
    return tree


def _wait(tree: list[psutil.Process], until: float, should_hurry: Callable[[], bool]) -> None:
    while any(map(is_running, tree)) and time.monotonic() < until and not should_hurry():
        time.sleep(0.05)


def main() -> None:
    # A service manager signals every process at once, and the reaper must outlive the others.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for line in deque(sys.stdin, maxlen=1):
        plan = json.loads(line)
        stop_all([Stop(**stop) for stop in plan["stops"]], plan["leftovers"], lambda: False)


if __name__ == "__main__":
    main()
