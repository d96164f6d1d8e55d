"""Routes a node's requests. Those that calls depend on never pass through Django's middleware."""

from collections.abc import Callable
from typing import Any

from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

from bridge.runtime.runtime import Runtime
from bridge.twilio.account import STREAM_PATH, Account
from bridge.twilio.consumer import StreamConsumer
from bridge.twilio.stats import RequestStats
from bridge.twilio.webhooks import Webhooks
from common.asgi import respond
from dashboard.api import probe
from dashboard.live.cache import LiveCache
from dashboard.live.sse import LiveEvents
from dashboard.live.websocket import LiveConsumer


def create_application(runtime: Runtime, account: Account, stats: RequestStats) -> Any:
    live_cache, probes = LiveCache(), probe.ProxyTestStreams()
    http = {
        **Webhooks(runtime.router, account, stats).routes(),
        "/healthz": _health_check(lambda: True),
        "/readyz": _health_check(lambda: runtime.is_serving),
        "/api/live": LiveEvents(live_cache),
        probe.PATH: probes,
    }
    websocket = {
        STREAM_PATH: StreamConsumer.as_asgi(router=runtime.router, account=account, stats=stats),
        "/live": LiveConsumer.as_asgi(cache=live_cache),
        probe.PATH: probes,
    }
    return ProtocolTypeRouter(
        {"http": _by_path(http, get_asgi_application()), "websocket": _by_path(websocket, _refuse)}
    )


def _by_path(routes: dict[str, Any], otherwise: Any) -> Any:
    async def route(scope: Any, receive: Any, send: Any) -> None:
        await routes.get(scope["path"].removesuffix("/"), otherwise)(scope, receive, send)

    return route


def _health_check(passes: Callable[[], bool]) -> Any:
    async def check(scope: Any, receive: Any, send: Any) -> None:
        status, text = (200, "ok\n") if passes() else (503, "unavailable\n")
        await respond(send, status, "text/plain", text)

    return check


async def _refuse(scope: Any, receive: Any, send: Any) -> None:
    await receive()
    await send({"type": "websocket.close"})
