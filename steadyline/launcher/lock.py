"""Lets only one launcher use a state folder."""

import fcntl
import os
import time

import psutil

from steadyline.errors import SetupError
from steadyline.home import Home
from steadyline.launcher.reaper import is_running

REAPER_WAIT_SECONDS = 60.0


def acquire(home: Home) -> int:
    """Locks the state folder, and returns the descriptor that holds the lock.

    If the last launcher was killed, its reaper holds the lock until the children have stopped. This
    function waits for that, but fails at once if another launcher is alive.
    """
    descriptor = os.open(home.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + REAPER_WAIT_SECONDS
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            holder = int(os.pread(descriptor, 32, 0) or 0)
            if _is_alive(holder) or time.monotonic() > deadline:
                raise SetupError(
                    f"already running on {home.path} (process {holder}). "
                    "Stop it, or set another STEADYLINE_HOME."
                ) from None
            time.sleep(0.1)
    os.ftruncate(descriptor, 0)
    os.pwrite(descriptor, str(os.getpid()).encode(), 0)
    return descriptor


def _is_alive(pid: int) -> bool:
    try:
        return pid > 0 and is_running(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False
