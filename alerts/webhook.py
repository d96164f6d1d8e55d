"""Posts a message as JSON."""

import asyncio
from typing import Any

import aiohttp

TIMEOUT_SECONDS = 10
LONGEST_RETRY_AFTER_SECONDS = 600


class SendError(Exception):
    """Its text never holds the URL, which is often the receiver's only secret."""

    def __init__(self, reason: str, refused: bool = False, retry_after_seconds: int = 0) -> None:
        super().__init__(reason)
        self.refused = refused
        self.retry_after_seconds = retry_after_seconds


def send(url: str, body: dict[str, Any]) -> None:
    try:
        status, retry_after = asyncio.run(_post(url, body))
    except TimeoutError:
        raise SendError(f"no answer within {TIMEOUT_SECONDS} s") from None
    except aiohttp.ClientError as error:
        raise SendError(f"the connection failed ({type(error).__name__})") from None
    if not 200 <= status < 300:
        wait_seconds = int(retry_after) if retry_after.isdecimal() else 0
        raise SendError(
            f"the receiver answered HTTP {status}",
            refused=status < 500 and status not in (408, 429),
            retry_after_seconds=min(wait_seconds, LONGEST_RETRY_AFTER_SECONDS),
        )


async def _post(url: str, body: dict[str, Any]) -> tuple[int, str]:
    # A redirect would turn the POST into a GET, which succeeds and tells nobody.
    timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
    async with aiohttp.request(
        "POST", url, json=body, timeout=timeout, allow_redirects=False
    ) as response:
        return response.status, response.headers.get("Retry-After", "")
