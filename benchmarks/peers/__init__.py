"""The two bridges that Steadyline is compared with, run from an environment of their own."""

import asyncio
import fcntl
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from simulator import until
from tests.end_to_end.product import without_settings

HERE = Path(__file__).resolve().parent
REQUIREMENTS = HERE / "requirements.txt"
VENV = HERE.parents[1] / ".venv" / "peers"
PYTHON = VENV / "bin" / "python"
SCRIPTS = {"plain": HERE / "plain.py", "pipecat": HERE / "pipecat_bot.py"}
START_SECONDS = 120


def install():
    """Makes the environment, unless it already matches `requirements.txt`."""
    VENV.mkdir(parents=True, exist_ok=True)
    stamp, wanted = VENV / "requirements.stamp", REQUIREMENTS.read_text()
    with (VENV / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
            return
        print("Installing the peers into .venv/peers, once.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        pip = [PYTHON, "-m", "pip", "install", "-qq", "--disable-pip-version-check"]
        subprocess.run([*pip, "--requirement", REQUIREMENTS], check=True)
        stamp.write_text(wanted)


def _listens(process, port):
    if process.poll() is not None:
        raise RuntimeError(f"The peer ended with status {process.returncode} before it listened.")
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _spawn(name, port, realtime_url, api_key, output):
    settings = {"PORT": str(port), "REALTIME_URL": realtime_url, "OPENAI_API_KEY": api_key}
    # `websockets` would otherwise send even loopback connections through a configured proxy.
    env = without_settings(os.environ) | settings | {"no_proxy": "*"}
    return subprocess.Popen([PYTHON, SCRIPTS[name]], env=env, stdout=output, stderr=output)


@asynccontextmanager
async def running(name, port, realtime_url, api_key, output=None):
    """Yields the process of "plain" or "pipecat" once it listens on 127.0.0.1, and kills it
    afterwards. It logs to the file `output`, or else to this process's own streams."""
    await asyncio.to_thread(install)
    process = _spawn(name, port, realtime_url, api_key, output)
    try:
        await until(lambda: _listens(process, port), START_SECONDS, f"{name} to listen")
        yield process
    finally:
        process.kill()
        await asyncio.to_thread(process.wait)
