"""Twilio's requests to the bridge: signed, with its time limits and retries."""

import asyncio
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode, urlsplit

import aiohttp
from yarl import URL

from simulator import loopback
from simulator.phone.problem import Problem
from simulator.phone.signing import sign

USER_AGENT = "TwilioProxy/1.1"
UPGRADE_SECONDS = 10
# What a URL's fragment can set, with its default and its limit. Times are in milliseconds.
_OVERRIDES = {"ct": (5000, 10_000), "rt": (15_000, 15_000), "tt": (15_000, 15_000), "rc": (1, 5)}
_FAILURES = frozenset({"4xx", "5xx", "ct", "rt"})


@dataclass(frozen=True)
class Reply:
    status: int
    content_type: str
    body: bytes


def _policy(url: str) -> tuple[dict[str, int], frozenset[str]]:
    """The limits that the fragment sets, and the failures that are retried."""
    given = dict(parse_qsl(urlsplit(url).fragment, keep_blank_values=True))
    retried = frozenset(given.pop("rp", "ct").split(","))
    if not retried <= _FAILURES | {"all"}:
        raise Problem(11100, f"Invalid retry policy in {url}")
    limits = {name: default for name, (default, _) in _OVERRIDES.items()}
    for name, value in given.items():
        if name not in _OVERRIDES or not value.isdecimal() or int(value) > _OVERRIDES[name][1]:
            raise Problem(11100, f"Invalid connection override {name}={value} in {url}")
        limits[name] = int(value)
    return limits, _FAILURES if "all" in retried else retried


class Webhooks:
    """Signs for `public_url`, and connects to `connect_url` in its place if that is set."""

    http: aiohttp.ClientSession

    def __init__(self, auth_token: str, public_url: str, connect_url: str | None) -> None:
        loopback.require_loopback(connect_url or public_url)
        self.auth_token = auth_token
        self.public_url = public_url.rstrip("/")
        self.connect_url = connect_url

    def _route(self, url: str) -> URL:
        url = url.partition("#")[0]
        if url.startswith("ws"):
            url = url.replace("ws", "http", 1)
        if self.connect_url and url.startswith(self.public_url + "/"):
            url = self.connect_url.rstrip("/") + url.removeprefix(self.public_url)
        return URL(url, encoded=True)

    async def request(self, url: str, params: Mapping[str, str], method: str = "POST") -> Reply:
        """Return the last reply, whatever its status. Raise Problem if none came."""
        limits, retried = _policy(url)
        if method == "GET":
            url = url.partition("#")[0] + ("&" if urlsplit(url).query else "?") + urlencode(params)
            params = {}
        headers = {
            "User-Agent": USER_AGENT,
            "X-Twilio-Signature": sign(self.auth_token, url, params),
            "I-Twilio-Idempotency-Token": str(uuid.uuid4()),
        }
        timeout = aiohttp.ClientTimeout(
            total=limits["tt"] / 1000, connect=limits["ct"] / 1000, sock_read=limits["rt"] / 1000
        )
        for _ in range(1 + limits["rc"]):
            outcome: Reply | Exception
            try:
                async with self.http.request(
                    method,
                    self._route(url),
                    data=params or None,
                    headers=headers,
                    timeout=timeout,
                    allow_redirects=False,
                ) as response:
                    outcome = Reply(response.status, response.content_type, await response.read())
                failure = f"{response.status // 100}xx"
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                outcome, failure = error, "ct"
            except (aiohttp.SocketTimeoutError, aiohttp.ServerDisconnectedError) as error:
                outcome, failure = error, "rt"
            except (aiohttp.ClientError, TimeoutError) as error:
                outcome, failure = error, "final"
            if failure not in retried:
                break
        if isinstance(outcome, Exception):
            raise Problem(11200, f"No reply from {url}: {str(outcome) or 'timed out'}")
        return outcome

    async def fetch(self, url: str, params: Mapping[str, str], method: str = "POST") -> Reply:
        """Like `request`, but anything other than success is a Problem."""
        reply = await self.request(url, params, method)
        if not 200 <= reply.status < 300:
            raise Problem(11200, f"HTTP {reply.status} from {url}")
        return reply

    async def upgrade(self, url: str) -> aiohttp.ClientWebSocketResponse:
        headers = {
            "User-Agent": "Twilio.TmeWs/1.0",
            "X-Twilio-Signature": sign(self.auth_token, url),
        }
        try:
            async with asyncio.timeout(UPGRADE_SECONDS):
                return await self.http.ws_connect(
                    self._route(url), headers=headers, timeout=aiohttp.ClientWSTimeout(ws_close=1)
                )
        except aiohttp.WSServerHandshakeError as error:
            raise Problem(31920, f"HTTP {error.status} instead of 101 from {url}") from None
        except TimeoutError:
            raise Problem(31901, f"Timed out connecting to {url}") from None
        except aiohttp.ClientError as error:
            raise Problem(31902, f"Cannot connect to {url}: {error}") from None
