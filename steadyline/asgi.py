"""Routes a node's requests. What keeps calls going is served before Django's middleware."""

from collections.abc import Callable
from typing import Any

from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

from bridge.runtime.router import Mode, Router
from bridge.twilio import webhooks
from bridge.twilio.account import STREAM_PATH
from bridge.twilio.consumer import StreamConsumer
from common.asgi import respond
from dashboard.api import probe
from dashboard.live.cache import LiveCache
from dashboard.live.sse import LiveEvents
from dashboard.live.websocket import LiveConsumer


def create_application(router: Router) -> Any:
    feed, probes = LiveCache(), probe.Probe()
    http = {
        "/twilio/voice": webhooks.Webhook(router, webhooks.voice),
        "/twilio/resume": webhooks.Webhook(router, webhooks.resume),
        "/twilio/status": webhooks.Webhook(router, webhooks.status),
        "/healthz": _health_check(lambda: True),
        "/readyz": _health_check(lambda: router.mode is Mode.SERVING),
        "/api/live": LiveEvents(feed),
        probe.PATH: probes,
    }
    websocket = {
        STREAM_PATH: StreamConsumer.as_asgi(router=router),
        "/live": LiveConsumer.as_asgi(feed=feed),
        probe.PATH: probes,
    }
    return ProtocolTypeRouter(
        {"http": _by_path(http, get_asgi_application()), "websocket": _by_path(websocket, _refuse)}
    )


def _by_path(routes: dict[str, Any], otherwise: Any) -> Any:
    async def route(scope: Any, receive: Any, send: Any) -> None:
        await routes.get(scope["path"].removesuffix("/"), otherwise)(scope, receive, send)

    return route


def _health_check(is_well: Callable[[], bool]) -> Any:
    async def check(scope: Any, receive: Any, send: Any) -> None:
        status, text = (200, "ok\n") if is_well() else (503, "unavailable\n")
        await respond(send, status, "text/plain", text)

    return check


async def _refuse(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    await send({"type": "websocket.close"})
