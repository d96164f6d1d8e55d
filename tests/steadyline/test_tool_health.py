"""What `doctor` says of tools' health URLs, and who gets a tool's secret."""

import pytest

from bridge.models import Agent
from simulator import Receiver
from steadyline.checks import tools
from tests.threads import off_loop

SECRET = "Bearer hunter2"


@pytest.fixture
async def service(transactional_db):
    async with Receiver() as service:
        yield service


async def check(service, health_url, **fields):
    def run():
        fields.update(url=service.url("book"), health_url=health_url, secret=SECRET)
        Agent.objects.get().tools.create(name="book", **fields)
        return tools.check()

    [result] = await off_loop(run)
    assert "hunter2" not in str(result)
    assert not service.requests["book"]
    return result


async def test_tools_own_origin_gets_the_secret(service):
    assert (await check(service, service.url("health"))).grade == "ok"
    assert service.requests["health"][0].headers["Authorization"] == SECRET


async def test_another_origin_does_not(service):
    async with Receiver() as other:
        other.script("health", 401, text=SECRET)
        result = await check(service, other.url("health") + "?key=hunter2")
    assert (result.grade, result.found) == ("FAIL", "its health URL failed (HTTP 401)")
    assert "The secret was not sent" in result.advice
    assert "Authorization" not in other.requests["health"][0].headers


async def test_redirect_is_followed_without_the_secret(service):
    service.script("health", 302, headers={"Location": service.url("result")})
    assert (await check(service, service.url("health"))).grade == "ok"
    assert "Authorization" not in service.requests["result"][0].headers


async def test_redirect_to_a_login_page_fails(service):
    service.script("health", 302, headers={"Location": service.url("login")})
    assert "led to a login page" in (await check(service, service.url("health"))).found


async def test_slow_service_fails_at_the_tools_timeout(service):
    service.delay_seconds["health"] = 0.5
    result = await check(service, service.url("health"), timeout_seconds=0.1)
    assert "no answer within 0.1 s" in result.found


async def test_tool_without_a_health_url_is_never_requested(service):
    assert (await check(service, "")).grade == "skip"
