"""HTTP servers and clients that never leave this machine."""

import ipaddress
import socket
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from yarl import URL


class NotLoopback(aiohttp.ClientError, ValueError):
    """An address that the simulator will not listen on or connect to."""


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def require_loopback(url: str | URL) -> None:
    if not is_loopback(host := URL(url).host):
        raise NotLoopback(f"The simulator uses loopback addresses only, not {host or url}.")


async def _guard(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    require_loopback(request.url)
    return await handler(request)


def client(trust: ssl.SSLContext | None = None) -> aiohttp.ClientSession:
    """Returns a client that refuses to leave loopback, even when it is redirected."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True, ssl=trust or True),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[_guard],
    )


@asynccontextmanager
async def serve(
    routes: Iterable[web.RouteDef], listener: socket.socket | None = None
) -> AsyncIterator[str]:
    """Serves `routes` on `listener` or on a free port, and yields the origin."""
    with listener or socket.create_server(("127.0.0.1", 0)) as sock:
        host, port = sock.getsockname()[:2]
        origin = URL.build(scheme="http", host=host, port=port)
        require_loopback(origin)
        app = web.Application()
        app.add_routes(routes)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            await web.SockSite(runner, sock).start()
            yield str(origin)
        finally:
            await runner.cleanup()
