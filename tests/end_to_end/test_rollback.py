"""A whole deployment goes back to the last release as the changelog says, and forward again."""

import re
import signal

import aiohttp
import pytest

from benchmarks.upgrade import programs
from simulator import until
from tests.end_to_end.product import CHECKOUT, unpack_last_release
from tests.end_to_end.test_nodes import goes_on, talked

PAGES = [
    *("/", "/calls/", "/calls.csv", "/calls/CAnorth10n1/", "/incidents/?all", "/metrics"),
    *(f"/api/{name}" for name in ("health", "incidents", "rules")),
    *(f"/admin/{model}/" for model in ("alerts/rule", "alerts/destination", "bridge/agent")),
]
PLANT = """
from tests.dashboard.teams import planting
planting.plant("north", "0111")
Rule.objects.update(each_agent=False)
"""


@pytest.fixture
def env(tmp_path):
    (tmp_path / "installed").symlink_to(CHECKOUT)
    return {"PYTHONPATH": str(tmp_path / "installed")}


async def test_calls_and_pages_work_after_a_rollback_and_after_the_next_upgrade(
    product, twilio, realtime, tmp_path
):
    async def switch_under_a_call(release):
        call = await talked(twilio, realtime)
        (link := tmp_path / "link").symlink_to(release)
        link.replace(tmp_path / "installed")
        product.process.send_signal(signal.SIGHUP)
        await until(lambda: call.streams > 1, 90, "the handover")
        assert await goes_on(product, realtime, call) == []

    async def status_of(path):
        async with http.get(path) as answer:
            return answer.status

    [tidy_up] = re.findall("`steadyline shell -c '(.+)'`", (CHECKOUT / "CHANGELOG.md").read_text())
    await product.shell(PLANT)
    async with aiohttp.ClientSession(
        product.url, cookie_jar=aiohttp.CookieJar(unsafe=True)
    ) as http:
        await programs.log_in(http, "admin")
        await switch_under_a_call(unpack_last_release(tmp_path / "released"))
        await product.shell(tidy_up)
        assert await status_of("/reports/") == 404  # The last release has no such page.
        assert [path for path in PAGES if await status_of(path) != 200] == []
        await switch_under_a_call(CHECKOUT)
        assert [path for path in [*PAGES, "/reports/"] if await status_of(path) != 200] == []
