"""One Realtime service, and how to connect to it."""

from dataclasses import dataclass

import aiohttp
from yarl import URL

MESSAGE_LIMIT_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True, repr=False)
class Provider:
    url: str
    api_key: str
    # Where set, these replace the agent's: another provider has other names for its models.
    model: str = ""
    transcription_model: str = ""

    async def connect(
        self, http: aiohttp.ClientSession, model: str
    ) -> aiohttp.ClientWebSocketResponse:
        url = URL(self.url)
        if "model" not in url.query:
            url = url.update_query(model=self.model or model)
        azure = url.path.startswith("/openai/")
        headers = (
            {"api-key": self.api_key} if azure else {"Authorization": f"Bearer {self.api_key}"}
        )
        return await http.ws_connect(
            url, headers=headers, autoping=False, compress=0, max_msg_size=MESSAGE_LIMIT_BYTES
        )
