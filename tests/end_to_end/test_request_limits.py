"""What a stranger can make a node read or hold, under each server."""

import asyncio
import io
import re
import resource
import socket
import wave
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import psutil
import pytest
from yarl import URL

from simulator import sign, until
from tests.end_to_end.product import API_TOKEN, AUTH_TOKEN, PASSWORD, part
from tests.end_to_end.strangers import (
    FORM,
    MULTIPART,
    chunk,
    connection,
    head,
    is_closed,
    status_of,
    upgrade,
)
from tests.end_to_end.test_call_to_page import greeted
from tests.end_to_end.test_services import away, one_turn

pytestmark = pytest.mark.parametrize("server", ["daphne", "uvicorn"])

MB = 1024 * 1024
AGENT_PAGE = "/admin/bridge/agent/1/change/"
PATHS = ["/twilio/voice", "/login/", "/healthz", "/api/live", "/nowhere", "/admin/", AGENT_PAGE]


@asynccontextmanager
async def logged_in(url, user="admin", ssl=True):
    async with aiohttp.ClientSession(
        url,
        cookie_jar=aiohttp.CookieJar(unsafe=True),
        connector=aiohttp.TCPConnector(ssl=ssl),
        headers={"Origin": url},
    ) as http:
        form = await form_of(http, "/login/") | {"username": user, "password": PASSWORD}
        async with http.post("/login/", data=form, allow_redirects=False) as response:
            assert response.status == 302
        yield http


async def form_of(http, path):
    """The page's hidden fields."""
    async with http.get(path) as response:
        return dict(re.findall(r'"hidden" name="([\w-]+)" value="(\w*)"', await response.text()))


async def upload_hold_music(product, http):
    """Sends 49 MB through the agent's page. Returns the status."""
    with wave.open(music := io.BytesIO(), "wb") as file:
        file.setparams((2, 2, 96_000, 0, "NONE", ""))
        file.writeframes(bytes(range(256)) * (49 * MB // 256))
    fields = await product.shell(
        "from django.forms import model_to_dict; from urllib.parse import urlencode; "
        "print(urlencode({k: v for k, v in model_to_dict(Agent.objects.get()).items() if v}))"
    )
    fields = dict(URL(f"?{fields.strip()}").query) | await form_of(http, AGENT_PAGE)
    form = aiohttp.FormData(fields | {"prompts-0-kind": "hold"})
    form.add_field("prompts-0-file", io.BytesIO(music.getvalue()), filename="hold.wav")
    async with http.post(AGENT_PAGE, data=form, allow_redirects=False) as response:
        return response.status


def signed_upgrade(url):
    signature = sign(AUTH_TOKEN, url.replace("http", "ws") + "/twilio/stream")
    return upgrade("/twilio/stream", f"X-Twilio-Signature: {signature}")


@pytest.mark.shared
async def test_large_request_is_refused_before_it_has_arrived(twilio, product):
    """None of these requests is ever finished, so a server that waits to read one is silent."""
    call = await greeted(twilio)
    false_login, chunked = "Cookie: sessionid=" + "x" * 32, "Transfer-Encoding: chunked"
    expected = {}
    for path in PATHS:
        for kind in (FORM, MULTIPART):
            start = (path, f"Content-Type: {kind}", false_login)
            expected[head(*start, f"Content-Length: {30 * MB}")] = 413
            expected[head(*start, f"Content-Length: {30 * MB}", "Expect: 100-continue")] = 413
            if path not in ("/healthz", "/api/live"):  # uvicorn answers these before any body
                expected[head(*start, chunked) + chunk(b"a=1&" * 1000) * 30] = 413
    expected[upgrade("/live", f"Content-Length: {30 * MB}")] = 413
    expected[head("/login/", chunked) + chunk(b"a") * 30_000] = 413
    expected[head("/login/", chunked, "Content-Length: 4") + chunk(b"a=1&" * 50_000)] = 400
    expected[b"GET /" + b"a" * 200_000] = 431
    expected[b"GET / HTTP/1.1\r\nCookie: " + b"a" * 200_000] = 431
    expected[b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 400 + b"B: " + b"b" * 200_000] = 431
    # What follows a length that is too short is no part of the request, and no second request.
    expected[head("/twilio/voice", "Content-Length: 4") + b"a=1&" * MB] = 403

    statuses = await asyncio.gather(*(status_of(product.url, each) for each in expected))
    pairs = zip(expected.items(), statuses, strict=True)
    assert [(request[:150], got) for (request, right), got in pairs if got != right] == []

    # A client that sends everything before it listens still gets the reason.
    whole = head("/twilio/voice", f"Content-Length: {30 * MB}") + b"a=1&" * (30 * MB // 4)
    async with connection(product.url, whole) as (reader, writer):
        await writer.drain()
        assert b"the body is over 64 KB" in await reader.read(1000)
    async with connection(product.url, signed_upgrade(product.url)) as (reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"\x81\xff" + (MB // 2).to_bytes(8) + bytes(4))  # a message's header alone
        assert await is_closed(reader, 4)
    await one_turn(call)
    assert (call.streams, "Traceback" in product.output) == (1, False)


@pytest.mark.shared
async def test_only_somebody_who_may_edit_agents_can_send_a_large_file(twilio, product):
    await product.shell(f"User.objects.create_user('viewer', password={PASSWORD!r}, is_staff=True)")

    async def status_for(http, path, kind, size, *more):
        cookie = "; ".join(f"{each.key}={each.value}" for each in http.cookie_jar)
        headers = (f"Cookie: {cookie}", f"Content-Type: {kind}", f"Content-Length: {size}")
        return await status_of(product.url, head(path, *headers, *more))

    async with logged_in(product.url) as admin, logged_in(product.url, "viewer") as viewer:
        assert await upload_hold_music(product, admin) == 302
        await product.shell("assert Prompt.objects.get().kind == 'hold'")
        form = await form_of(admin, "/admin/bridge/tool/add/") | {"description": "あ" * 30_000}
        async with admin.post("/admin/bridge/tool/add/", data=form) as response:
            assert "at most 2000 characters" in await response.text()
        for size in (100, 30 * MB):
            assert (
                await status_for(admin, AGENT_PAGE, MULTIPART, size, "Expect: 100-continue") == 100
            )
        assert await asyncio.gather(
            status_for(viewer, AGENT_PAGE, MULTIPART, 30 * MB),
            status_for(admin, AGENT_PAGE, MULTIPART, 65 * MB),
            status_for(admin, AGENT_PAGE, FORM, 30 * MB),
            status_for(admin, "/admin/bridge/tool/add/", MULTIPART, 30 * MB),
            status_for(admin, "/twilio/voice", MULTIPART, 30 * MB),
        ) == [413] * 5  # fmt: skip


async def test_large_upload_is_not_copied_about_in_the_node(twilio, product):
    """Enough whole copies would have the pages process replaced for its heap."""
    status = Path(f"/proc/{part(product.child('web'), 'pages').pid}/status")

    def peak_mb():
        return int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) // 1024

    async with logged_in(product.url) as admin:
        await form_of(admin, AGENT_PAGE)
        before_mb = peak_mb()
        assert await upload_hold_music(product, admin) == 302
    assert peak_mb() - before_mb < 90  # NumPy, and one copy for checking the file


@pytest.mark.shared
async def test_idle_strangers_are_closed_and_streams_are_not(twilio, product):
    async def drip(writer):
        for _ in range(40):
            await asyncio.sleep(0.5)
            if not writer.is_closing():
                writer.write(b"a")

    call = await greeted(twilio)
    requests = {
        "nothing": b"",
        "half a head": b"GET / HTTP/1.1\r\nHost",
        "dripping head": b"GET / HTTP/1.1\r\nA: ",
        "half a body": head("/login/", "Content-Length: 100") + b"a=1",
        "dripping body": head("/login/", "Content-Length: 100"),
        "one request": head("/healthz", method="GET"),
        "one and a half": head("/healthz", method="GET") + b"GET",
        "refused": head("/login/", f"Content-Length: {30 * MB}"),
        "no login": upgrade("/live", f"Origin: {product.url}"),
        "no start": signed_upgrade(product.url),
    }
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(logged_in(product.url))
        page = await http.ws_connect("/live")
        events = await http.get("/api/live", headers={"Authorization": f"Bearer {API_TOKEN}"})
        probing = asyncio.create_task(product.run("proxycheck", product.url, "--seconds=18"))
        readers = {}
        for name, request in requests.items():
            readers[name], writer = await stack.enter_async_context(
                connection(product.url, request)
            )
            if "dripping" in name:
                stack.callback(asyncio.create_task(drip(writer)).cancel)
        # Told that the connection ends, no proxy can send a request just as it is being closed.
        answer = await readers["one request"].readuntil(b"\r\n\r\n")
        closed = await asyncio.gather(*(is_closed(each, 18) for each in readers.values()))
        assert [name for name, gone in zip(readers, closed, strict=True) if not gone] == []
        assert b"connection: close" in answer.lower()

        status, output = await probing
        assert (status, "cut" in output) == (0, False), output
        assert not await is_closed(events.content, 0.5)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(read_to_the_end(page), 0.5)
    await one_turn(call)
    assert (call.streams, "Traceback" in product.output) == (1, False)


async def test_false_logins_are_neither_read_nor_kept_while_postgres_is_frozen(twilio, product):
    false_login = ("Cookie: sessionid=" + "x" * 32, f"Origin: {product.url}")
    upload = head(
        AGENT_PAGE, *false_login, f"Content-Type: {MULTIPART}", f"Content-Length: {60 * MB}"
    )

    async def first_line(start, floods):
        async with connection(product.url, start) as (reader, writer):
            await asyncio.sleep(0.5)
            if floods:
                writer.write(b"\x82\xfe\x10\x00".ljust(4096 + 8, b"\0") * 15_000)  # 60 MB
                with pytest.raises((TimeoutError, ConnectionError)):
                    await asyncio.wait_for(writer.drain(), 3)
                return None
            return (await asyncio.wait_for(reader.readline(), 8)).split()[1]

    with away(product, "frozen"):
        starts = [upload, upgrade("/live", *false_login)]
        await asyncio.gather(*(first_line(start, floods=True) for start in starts))
        assert await first_line(upload, floods=False) == b"503"
        async with connection(product.url, starts[1]) as (reader, _):
            assert await is_closed(reader, 8)


async def read_to_the_end(websocket):
    async for _ in websocket:
        pass


@pytest.fixture
def hard_limit(request, product):
    """Starts the product with a soft limit of 1,024 open files, and this hard one."""
    product.options["preexec_fn"] = lambda: resource.setrlimit(
        resource.RLIMIT_NOFILE, (1024, request.param)
    )
    ours = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (ours[1], ours[1]))
    yield request.param
    resource.setrlimit(resource.RLIMIT_NOFILE, ours)


@pytest.mark.parametrize("hard_limit", [4096, 1024], indirect=True)
async def test_idle_connections_leave_descriptors_for_calls(hard_limit, twilio, product):
    call, node = await greeted(twilio), product.child("web")
    async with AsyncExitStack() as stack:
        for _ in range(1050):
            idle = stack.enter_context(socket.socket())
            idle.setblocking(False)
            await asyncio.get_running_loop().sock_connect(
                idle, ("127.0.0.1", URL(product.url).port)
            )
        await until(lambda: node.num_fds() > 200)
        assert await status_of(product.url, head("/readyz", method="GET")) == 200
        await asyncio.gather(one_turn(call), one_turn(await greeted(twilio)))
    assert part(node, "calls").rlimit(psutil.RLIMIT_NOFILE) == (hard_limit, hard_limit)
    assert "Too many open files" not in product.output
