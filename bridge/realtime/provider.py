"""Connects to one Realtime service."""

import aiohttp
from yarl import URL

MESSAGE_LIMIT_BYTES = 16 * 1024 * 1024


class Provider:
    def __init__(self, url: str, api_key: str) -> None:
        self.api_key = api_key
        self._url = URL(url)
        # The default connector would hold every call past the hundredth in a queue.
        connector = aiohttp.TCPConnector(limit=0)
        self._http = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def connect(self, model: str) -> aiohttp.ClientWebSocketResponse:
        url = self._url if "model" in self._url.query else self._url.update_query(model=model)
        azure = url.path.startswith("/openai/")
        headers = (
            {"api-key": self.api_key} if azure else {"Authorization": f"Bearer {self.api_key}"}
        )
        return await self._http.ws_connect(
            url, headers=headers, autoping=False, compress=0, max_msg_size=MESSAGE_LIMIT_BYTES
        )

    async def close(self) -> None:
        await self._http.close()
