"""Streams through real proxies, and what `proxycheck` makes of them."""

import asyncio
import json

import aiohttp
import pytest
from yarl import URL

from benchmarks import timeouts
from simulator import until
from tests.end_to_end.product import API_TOKEN, free_port, part
from tests.end_to_end.test_services import away
from tests.programs import nginx

UPGRADE = (
    "proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; "
    "proxy_set_header Connection upgrade;"
)
COMPRESS = "proxy_ignore_headers X-Accel-Buffering; gzip on; gzip_types *; gzip_proxied any;"
BEARER = {"Authorization": f"Bearer {API_TOKEN}"}


@pytest.fixture
def env():
    return {"STEADYLINE_KEEP_ALIVE_SECONDS": "1"}


@pytest.mark.parametrize("server", ["uvicorn"])
@pytest.mark.shared
async def test_envoys_two_timeouts_at_a_fifth_of_their_length(product, twilio):
    status, report = await timeouts.measure(product, 0.2, 10)
    fates = {
        name: [
            (report[name][kind]["fate"], report[name][kind]["seconds"])
            for kind in ("quiet", "keep_alive")
        ]
        for name in ("sse", "websocket", "grpc", "grpc_both_ways")
    }
    # Envoy waits a second before it closes an HTTP/1.1 connection, and gRPC's is HTTP/2.
    grpc_idle, grpc_total, idle, total, whole = (
        pytest.approx(s, abs=0.9) for s in (4, 6, 5, 7, 10)
    )
    assert fates == {
        "sse": [("cut", idle), ("cut", total)],
        "websocket": [("cut", idle), ("survived", whole)],
        "grpc": [("cut", grpc_idle), ("cut", grpc_total)],
        "grpc_both_ways": [("cut", grpc_idle), ("survived", whole)],
    }
    assert (report["sse"]["idle_timeout_seconds"], report["sse"]["total_timeout_seconds"]) == (
        idle,
        total,
    )
    assert (status, report["websocket"]["total_timeout_seconds"], len(report["advice"])) == (
        1,
        None,
        1,
    )


@pytest.mark.shared
async def test_proxycheck_names_each_mistake_in_an_nginx(product, twilio):
    mistakes = {
        "fine": UPGRADE,
        "no upgrade": "",
        "buffers": UPGRADE + COMPRESS,
        "impatient": f"{UPGRADE} proxy_read_timeout 2s;",
        "finds no node": "return 504;",
        "strips the header": f'{UPGRADE} proxy_set_header Authorization "";',
    }
    ports = {name: free_port() for name in mistakes}
    servers = "".join(
        f"server {{ listen 127.0.0.1:{ports[name]}; "
        f"location / {{ {rules} proxy_pass {product.url}; }} }}"
        for name, rules in mistakes.items()
    )

    def check(name, *options, **env):
        url = f"http://127.0.0.1:{ports.get(name) or free_port()}/login/"
        return product.run("proxycheck", url, "--seconds=6", "--keep-alive=4", *options, **env)

    async with nginx(servers, ports["fine"], product.folder):
        # From another machine, which has only the API token.
        elsewhere = check("fine", STEADYLINE_SECRET_KEY="another")
        results = await asyncio.gather(
            elsewhere, *map(check, [*list(mistakes)[1:], "nothing there"])
        )
    expected = [
        (0, "Steadyline's streams survive."),
        (1, "WebSockets are refused (HTTP"),
        (1, "SSE is buffered"),
        (1, "or lower STEADYLINE_KEEP_ALIVE_SECONDS to 1"),
        (2, "HTTP 504"),
        (2, "passes the Authorization header on"),
        (2, "nothing takes connections"),
    ]
    for (status, output), (expected_status, words) in zip(results, expected, strict=True):
        assert (status, words in output, API_TOKEN in output) == (expected_status, True, False), (
            output
        )


async def test_restart_is_not_taken_for_a_timeout(product, twilio):
    checking = asyncio.create_task(product.run("proxycheck", product.url, "--seconds=60"))
    node = product.child("web")
    await until(
        lambda: (
            sum(
                each.status == "ESTABLISHED" and each.laddr.port == URL(product.url).port
                for each in part(node, "pages").net_connections()
            )
            >= 8
        ),
        40,
    )
    await asyncio.sleep(1)
    node.kill()
    status, output = await checking
    assert (status, "as in a restart" in output) == (2, True), output


async def events(response):
    """Each one's id, if it has one, and its data."""
    last_id = None
    async for line in response.content:
        if line.startswith(b"id: "):
            last_id = line[4:].decode().strip()
        elif line.startswith(b"data: "):
            yield last_id, json.loads(line[6:])


async def first(stream, condition):
    async with asyncio.timeout(40):
        async for last_id, event in stream:
            if condition(event):
                return last_id, event
    raise AssertionError("the stream ended")


@pytest.mark.parametrize("server", ["daphne", "uvicorn"])
async def test_live_events_miss_nothing_and_go_on_without_postgres(product, twilio):
    async with aiohttp.ClientSession(product.url) as http:
        assert [(await http.get(path)).status for path in ("/api/live", "/api/probe")] == [401, 401]
        async with http.get("/api/live", headers=BEARER) as response:
            assert response.headers["X-Accel-Buffering"] == "no"
            last_id, snapshot = await first(
                events(response), lambda event: event["type"] == "snapshot"
            )
        assert (snapshot["incidents"], snapshot["health"]["calls"]) == ([], 0)

        await product.shell(
            "from django.utils import timezone as z\n"
            "for ago in (3600, 0): Incident.objects.create(rule=Rule.objects.first(), tier='ops', "
            "peak_tier='ops', settled=True, opened_at=z.now(), "
            "resolved_at=z.now() - z.timedelta(seconds=ago))"
        )
        for away_seconds, missed in [(0, 1), (4000, 2)]:
            headers = BEARER | {"Last-Event-ID": str(int(last_id) - away_seconds)}
            async with http.get("/api/live", headers=headers) as response:
                _, snapshot = await first(events(response), lambda event: event.get("incidents"))
            assert [each["state"] for each in snapshot["incidents"]] == ["resolved"] * missed

        async with http.get("/api/live", headers=BEARER) as response:
            stream = events(response)
            await first(stream, lambda event: event["type"] == "snapshot")
            with away(product, "frozen"):
                _, event = await first(stream, lambda event: event["problem"])
            assert (event["type"], event["age_seconds"] > 4) == ("keep_alive", True)
            await first(stream, lambda event: event["type"] == "snapshot")
