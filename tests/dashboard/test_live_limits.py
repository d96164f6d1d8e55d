"""The limits on open pages and event streams."""

import pytest
from asgiref.testing import ApplicationCommunicator
from channels.testing import WebsocketCommunicator
from django.test import Client

from dashboard.live import sse, websocket
from dashboard.live.cache import LiveCache

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def headers(django_user_model):
    client = Client()
    client.force_login(django_user_model.objects.create_user("kim"))
    cookie = f"sessionid={client.session.session_key}".encode()
    return [(b"cookie", cookie), (b"host", b"node"), (b"origin", b"http://node")]


async def test_page_too_many_is_told_why_and_gets_the_next_free_place(headers, monkeypatch):
    async def opened():
        page = WebsocketCommunicator(websocket.LiveConsumer.as_asgi(cache=cache), "/live", headers)
        assert (await page.connect(10))[0]
        return page, await page.receive_json_from(10)

    monkeypatch.setattr(websocket, "MOST_PAGES", 1)
    cache = LiveCache()
    first, _ = await opened()
    second, refusal = await opened()
    assert (refusal["problem"], refusal["retry_seconds"]) == (websocket.TOO_MANY, 15)
    assert (await second.receive_output())["type"] == "websocket.close"
    await first.disconnect()
    third, update = await opened()
    assert (update["problem"], "retry_seconds" in update) == ("", False)
    await third.disconnect()


async def test_stream_too_many_is_told_when_to_try_again(headers, monkeypatch):
    async def opened():
        stream = ApplicationCommunicator(events, {"path": "/api/live", "headers": headers})
        return stream, await stream.receive_output(10)

    async def close(stream):
        await stream.send_input({"type": "http.disconnect"})
        await stream.wait()

    monkeypatch.setattr(sse, "MOST_STREAMS", 1)
    events = sse.LiveEvents(LiveCache())
    first, _ = await opened()
    _, refusal = await opened()
    assert (refusal["status"], dict(refusal["headers"])[b"retry-after"]) == (503, b"15")
    await close(first)
    third, start = await opened()
    assert start["status"] == 200
    await close(third)
