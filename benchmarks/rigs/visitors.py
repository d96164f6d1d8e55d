"""The people of the `people` benchmark. They run in a process of their own, at the lowest priority.

Each kind repeats its requests for `LEAST_SECONDS`, and counts those that succeed.
"""

import asyncio
import functools
import io
import os
import re
import time
import wave
from collections import Counter
from pathlib import Path

import aiohttp

from tests.end_to_end.product import API_TOKEN, PASSWORD

LEAST_SECONDS = 8
EXPORTS, LOGINS, SCRAPES, VIEWERS = 12, 40, 20, 200
WAV_BYTES = 50 * 1024 * 1024
STALE_SECONDS = 6  # A page that hears nothing for this long turns grey.
AGENT_PAGE = "/admin/bridge/agent/1/change/"


def make_way():
    """Where Linux schedules login sessions as groups, only the group's niceness counts."""
    os.setsid()
    os.nice(19)
    if (group := Path("/proc/self/autogroup")).exists():
        group.write_text("19")
    music()


@functools.cache
def music():
    """Returns noise, which Postgres cannot compress, as the largest WAV file that is allowed."""
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((2, 2, 96_000, 0, "NONE", ""))
        file.writeframes(os.urandom(WAV_BYTES - 44))
    return content.getvalue()


def browser(url, cookie=None):
    return aiohttp.ClientSession(
        url,
        cookies=cookie and {"sessionid": cookie},
        cookie_jar=aiohttp.CookieJar(unsafe=True),
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(120),
        raise_for_status=True,
    )


async def hidden_fields(http, path):
    async with http.get(path) as response:
        return dict(re.findall(r'"hidden" name="([\w-]+)" value="(\w*)"', await response.text()))


async def log_in(url):
    """Returns the new login's cookie."""
    async with browser(url) as http:
        form = await hidden_fields(http, "/login/") | {"username": "admin", "password": PASSWORD}
        async with http.post("/login/", data=form, allow_redirects=False) as response:
            assert response.status == 302, "the login was refused"
            return response.cookies["sessionid"].value


class Visitors:
    def __init__(self, url, cookie, stored_calls, agent_fields):
        self.url, self.cookie = url, cookie
        self.stored_calls, self.agent_fields = stored_calls, agent_fields

    def visit(self, kinds):
        """Returns the number of successes, and that of each kind of failure."""
        return asyncio.run(self._visit(kinds))

    async def _visit(self, kinds):
        self.succeeded, self.failures = 0, Counter()
        self.until, self.is_over = time.monotonic() + LEAST_SECONDS, False
        jobs = {
            "exports": [self.export] * EXPORTS,
            "logins": [self.login] * LOGINS,
            "scrapes": [self.scrape] * SCRAPES,
            "upload": [self.upload],
        }
        async with browser(self.url, self.cookie) as self.http:
            viewers = asyncio.gather(
                *(self.count(self.view) for _ in range(VIEWERS if "viewers" in kinds else 0))
            )
            waves = (self.repeat(jobs[kind]) for kind in kinds if kind in jobs)
            await asyncio.gather(asyncio.sleep(LEAST_SECONDS), *waves)
            self.is_over = True
            await viewers
        return self.succeeded, self.failures

    async def repeat(self, jobs):
        while time.monotonic() < self.until:
            await asyncio.gather(*map(self.count, jobs))

    async def count(self, job):
        try:
            await job()
        except (aiohttp.ClientError, TimeoutError, AssertionError) as error:
            reason = getattr(error, "status", None) or repr(error)
            self.failures[f"{job.__name__}: {reason}"] += 1
        else:
            self.succeeded += 1

    async def export(self):
        async with self.http.get("/calls.csv", allow_redirects=False) as response:
            rows = sum([piece.count(b"\n") async for piece in response.content.iter_any()])
        assert rows > self.stored_calls, "calls are missing"

    async def login(self):
        await log_in(self.url)

    async def scrape(self):
        token = {"Authorization": f"Bearer {API_TOKEN}"}
        async with self.http.get("/metrics", headers=token) as response:
            assert b"steadyline_active_calls" in await response.read(), "series are missing"

    async def upload(self):
        fields = self.agent_fields | await hidden_fields(self.http, AGENT_PAGE)
        form = aiohttp.FormData(fields | {"prompts-0-kind": "hold"})
        form.add_field("prompts-0-file", io.BytesIO(music()), filename="hold.wav")
        async with self.http.post(AGENT_PAGE, data=form, allow_redirects=False) as response:
            assert response.status == 302, "the form was refused"

    async def view(self):
        async with self.http.ws_connect("/live", origin=self.url) as socket:
            answered_at = time.monotonic()
            while not self.is_over:
                message = await socket.receive(STALE_SECONDS)
                assert message.type is aiohttp.WSMsgType.TEXT, "the socket was closed"
                assert not message.json()["problem"], "the page was told of a problem"
                if time.monotonic() > answered_at + 10:
                    answered_at = time.monotonic()
                    await socket.send_str("seen")
