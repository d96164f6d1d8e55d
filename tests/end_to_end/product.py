"""Runs `steadyline` as a user would: as a process, with an environment and a state folder."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil

from simulator import until
from steadyline.launcher.reaper import is_running

PASSWORD, API_TOKEN = "a password for tests", "api-token"
ACCOUNT_SID, AUTH_TOKEN, API_KEY = "AC" + "1" * 32, "twilio-token", "sk-test-key"
LAST_RELEASE = "9c09e3b"
CHECKOUT = Path(__file__).parents[2]
_UNTIL_AGENTS_RELOADED = """
import pathlib, time
from bridge.agents.cache import AgentCache
path, deadline = pathlib.Path({path!r}), time.monotonic() + 40
stored, cached = AgentCache(path), AgentCache(path)
stored.read_database()
while cached.profiles != stored.profiles:
    assert time.monotonic() < deadline, "No node has reloaded the agents."
    time.sleep(0.1)
    cached.read_cache()
"""


def unpack_last_release(folder):
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", LAST_RELEASE], cwd=CHECKOUT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def without_settings(env):
    """Drops Steadyline's variables, so that no test reaches the developer's own services."""
    ours = ("STEADYLINE_", "TWILIO_", "OPENAI_", "DATABASE_URL", "REDIS_URL")
    return {name: value for name, value in env.items() if not name.startswith(ours)}


def simulator_variables(realtime, twilio, public_url):
    """Returns the variables that connect a deployment to the simulated provider and Twilio."""
    return {
        "OPENAI_API_KEY": API_KEY,
        "STEADYLINE_REALTIME_URL": realtime.url,
        "STEADYLINE_PUBLIC_URL": public_url,
        "STEADYLINE_TWILIO_API_URL": twilio.api_url,
        "TWILIO_ACCOUNT_SID": ACCOUNT_SID,
        "TWILIO_AUTH_TOKEN": AUTH_TOKEN,
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def family(process):
    """Returns a process and its descendants. For a node, those are its three processes."""
    process = psutil.Process(process.pid)
    return [process, *process.children(recursive=True)]


def signal_all(node, number):
    for process in family(node):
        process.send_signal(number)


def part(node, name):
    """Returns a node's newest "calls" or "pages" process, or None."""
    found = []
    for process in family(node):
        with suppress(psutil.NoSuchProcess):
            if process.name() == f"web-{name}" and is_running(process):
                found.append(process)
    return max(found, key=psutil.Process.create_time, default=None)


async def log_in(page, url, password=PASSWORD):
    await page.goto(url)
    await page.get_by_label("User").fill("admin")
    await page.get_by_label("Password").fill(password)
    await page.get_by_role("button", name="Log in").click()


class Product:
    def __init__(self, folder, **env):
        self.folder = folder
        self.home = folder / "state folder"
        self.env = without_settings(os.environ) | {
            "STEADYLINE_HOME": str(self.home),
            "STEADYLINE_ADMIN_PASSWORD": PASSWORD,
            "STEADYLINE_API_TOKEN": API_TOKEN,
            "PYTHONDONTWRITEBYTECODE": "",  # an installed copy does not compile at each start
            **env,
        }
        self.program = [sys.executable, "-m", "steadyline"]
        self.options = {}
        self.patience_seconds = 120  # with a command
        self._roles = []
        self.process = self.url = None
        self._log = folder / "output.txt"

    @property
    def output(self):
        return self._log.read_text()

    def start_from(self, database):
        self.home.mkdir(0o700)
        subprocess.run(["cp", "-a", database, self.home], check=True)

    async def start(self, *arguments, port=0):
        self._log.write_text("")
        with self._log.open("a") as log:
            self.process = self._spawn([*arguments, f"--port={port}"], {}, stdout=log, stderr=log)

        def announced():
            assert self.process.poll() is None, self.output
            return re.findall(r"(?:Dashboard|Listening): +(\S+?)/?\n", self.output)

        self.url = (await until(announced, self.patience_seconds, "the banner"))[-1]
        return self

    async def start_node(self, server, port, **env):
        """Starts a separate `steadyline web` beside `up`."""
        node = self.start_role("web", f"--server={server}", f"--port={port}", **env)

        def has_started():
            # A node of the last release is a single process.
            return any(f"process {each.pid} takes calls" in self.output for each in family(node))

        await until(has_started, 60, "a node to start")
        return node

    def start_role(self, *arguments, **env):
        with self._log.open("a") as log:
            self._roles.append(self._spawn(arguments, env, stdout=log, stderr=log))
        return self._roles[-1]

    async def shell(self, code):
        """Runs Python with every model imported, and returns what it printed."""
        status, output = await self.run("shell", "--verbosity=0", "-c", code)
        assert status == 0, output
        return output

    async def agents_reloaded(self):
        """Waits until one of the nodes has the agents as they now are in Postgres."""
        await self.shell(_UNTIL_AGENTS_RELOADED.format(path=str(self.home / "agents.json")))

    async def fill(self, calls, days, agents=3):
        """Fills the database with made-up calls."""
        await self.shell(
            f"import sys; sys.path.append({str(CHECKOUT)!r}); "
            "from benchmarks.rigs import history; from django.utils import timezone; "
            f"history.fill({calls}, {days}, timezone.now(), {agents})"
        )

    async def run(self, *arguments, **env):
        process = self._spawn(arguments, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output, _ = await asyncio.to_thread(process.communicate, timeout=self.patience_seconds)
        return process.returncode, output.decode()

    async def stop(self, number=signal.SIGINT):
        """Returns once every process is gone."""
        for role in self._roles:
            role.kill()
            role.wait()
        if self.process is None or self.process.poll() is not None:
            return
        children = family(self.process)[1:]
        self.process.send_signal(number)
        await until(lambda: self.process.poll() is not None, 90, "the launcher to end")
        await until(lambda: not any(map(is_running, children)), 60, "its children to end")

    def children(self, word):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if re.search(rf"\b{word}\b", " ".join(child.cmdline()[:5])):
                    found.append(child)
        return found

    def child(self, word):
        return next(iter(self.children(word)), None)

    async def api(self, path):
        request = urllib.request.Request(self.url + path)
        request.add_header("Authorization", f"Bearer {API_TOKEN}")
        return await asyncio.to_thread(
            lambda: json.load(urllib.request.urlopen(request, timeout=60))
        )

    async def api_until(self, path, condition, within_seconds=40):
        deadline = time.monotonic() + within_seconds
        while True:
            try:
                if condition(body := await self.api(path)):
                    return body
            except OSError as error:
                body = error
            assert time.monotonic() < deadline, (body, self.output)
            await asyncio.sleep(0.2)

    def _spawn(self, arguments, env, **streams):
        command = [*self.program, *arguments]
        return subprocess.Popen(
            command, env=self.env | env, cwd=self.folder, **streams, **self.options
        )
