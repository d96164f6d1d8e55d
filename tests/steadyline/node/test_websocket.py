"""The ASGI server for WebSockets, against a client that writes its frames by hand."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from common.direct import EXTENSION
from simulator import until
from steadyline.node.servers import websocket
from tests.end_to_end.strangers import connection, head, is_closed, status_of, upgrade
from tests.serving import Server

TEXT, BINARY, CLOSE, PING, PONG, MORE = 1, 2, 8, 9, 10, 0


def frame(kind, payload=b"", last=True):
    size = bytes([128 + len(payload)]) if len(payload) < 126 else b"\xfe" + len(payload).to_bytes(2)
    return bytes([kind + 128 * last]) + size + bytes(4) + payload


async def next_frame(reader):
    first, size = await reader.readexactly(2)
    return first & 15, await reader.readexactly(size)


class Application:
    """Accepts, and notes each event. It receives only while `reading` is set."""

    def __init__(self):
        self.events, self.scope, self.send, self.reading = [], None, None, asyncio.Event()
        self.reading.set()

    async def __call__(self, scope, receive, send):
        assert await receive() == {"type": "websocket.connect"}
        if scope["path"] == "/refused":
            return
        await send({"type": "websocket.accept"})
        self.scope, self.send = scope, send
        while not self.close_code:
            await self.reading.wait()
            self.events.append(event := await receive())
            assert event.get("text") != "fail"

    @property
    def close_code(self):
        return self.events[-1].get("code") if self.events else None


@pytest.fixture
async def application():
    application = Application()
    server = Server(application)
    application.url = server.url
    yield application
    server.close()


@asynccontextmanager
async def opened(application, *headers):
    async with connection(application.url, upgrade("/a?b=%20", *headers)) as (reader, writer):
        assert b" 101 " in await reader.readuntil(b"\r\n\r\n")
        await until(lambda: application.scope)
        yield reader, writer


async def test_messages_arrive_whole_and_in_order_and_pings_are_answered(application):
    async with opened(application, "X-Name: caf\xe9") as (reader, writer):
        first, rest = "é".encode()[:1], "é".encode()[1:]
        writer.write(frame(TEXT, first, last=False) + frame(PING, b"?") + frame(MORE, rest))
        writer.write(frame(PONG) + frame(BINARY, b"\xff") + frame(CLOSE, (4000).to_bytes(2)))
        assert await next_frame(reader) == (PONG, b"?")
        assert (await next_frame(reader))[0] == CLOSE
        await until(lambda: application.close_code == 4000)
    assert [each.get("text") or each.get("bytes") for each in application.events] == [
        "é", b"\xff", None,
    ]  # fmt: skip
    scope = application.scope
    assert (scope["path"], scope["query_string"]) == ("/a", b"b=%20")
    assert (b"x-name", "café".encode()) in scope["headers"]
    with pytest.raises(ConnectionError):
        await application.send({"type": "websocket.send", "text": "late"})


async def test_direct_messages_never_overtake_queued_ones(application):
    taken = []
    application.reading.clear()
    async with opened(application) as (_, writer):
        application.scope["extensions"][EXTENSION].give_messages_to(
            lambda text: text != b"2" and not taken.append(text)
        )
        writer.write(b"".join(frame(TEXT, each) for each in (b"1", b"2", b"3")))
        await until(lambda: taken)
        application.reading.set()
        await until(lambda: len(application.events) == 2)
        writer.write(frame(TEXT, b"4"))
        await until(lambda: len(taken) == 2)
    assert (taken, [each["text"] for each in application.events[:2]]) == ([b"1", b"4"], ["2", "3"])


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (frame(TEXT, b"\xff"), 1007),
        (frame(MORE, b"a"), 1002),
        (frame(TEXT, b"a", last=False) + frame(TEXT, b"b"), 1002),
        (frame(TEXT, b"a" * 40_000, last=False) + frame(MORE, b"a" * 40_000, last=False), 1009),
        (b"\x81\x01a", 1002),
        (frame(TEXT, b"fail"), 1011),
    ],
    ids=["not UTF-8", "no start", "two starts", "too big", "not masked", "our own bug"],
)
async def test_socket_is_closed_with_the_reason(application, sent, code):
    async with opened(application) as (reader, writer):
        writer.write(sent)
        kind, payload = await next_frame(reader)
        assert (kind, int.from_bytes(payload[:2])) == (CLOSE, code)
        assert await is_closed(reader, 3)


async def test_refusal_and_bad_handshake_get_a_status(application):
    no_key = head("/a", "Upgrade: websocket", "Connection: Upgrade", method="GET")
    statuses = [await status_of(application.url, each) for each in (upgrade("/refused"), no_key)]
    assert statuses == [403, 400]
    await until(lambda: application.close_code == 1006)


async def test_client_is_not_read_while_the_application_is_busy(application):
    application.reading.clear()
    async with opened(application) as (_, writer):
        writer.write(frame(TEXT, b"a" * 10_000) * 2000)
        await asyncio.sleep(1)
        assert len(application.scope["extensions"][EXTENSION]._queue) < 500
        application.reading.set()
        await until(lambda: len(application.events) == 2000)


async def test_client_that_does_not_read_is_dropped(application):
    async with opened(application):
        direct = application.scope["extensions"][EXTENSION]
        for _ in range(3 * websocket.UNSENT_BYTES // 50_000):
            direct.send_text(b"a" * 50_000)
        await until(lambda: application.close_code == 1006)


async def test_bug_in_a_direct_receiver_is_logged(application, caplog):
    async with opened(application) as (reader, writer):
        application.scope["extensions"][EXTENSION].give_messages_to(lambda text: 1 / 0)
        writer.write(frame(TEXT, b"a"))
        assert (await next_frame(reader))[0] == CLOSE
        await until(lambda: application.close_code)
    assert "ZeroDivisionError" in caplog.text
