import aiohttp


def client() -> aiohttp.ClientSession:
    """No limit on connections, or the 101st call would wait. No reuse of them, because a tool's
    request is never resent and so must not meet one that has gone stale. No cookies, which would
    carry over from one caller to the next."""
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
