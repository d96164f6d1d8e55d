"""The little of Twilio's REST API that Steadyline needs. The `twilio` package's client has no
default timeout, and blocks."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from yarl import URL

from bridge.twilio.account import Account

CALL_SECONDS = 3.0
PAGE_SECONDS = 30.0
MOST_PAGES = 200
OVER = frozenset({"completed", "busy", "failed", "no-answer", "canceled"})
_NOT_IN_PROGRESS = 21220


class RestError(Exception):
    def __init__(self, reason: str, code: object = None) -> None:
        super().__init__(reason)
        self.code = code


@dataclass(frozen=True)
class ListedCall:
    sid: str
    caller: str
    inbound: bool
    status: str
    started_at: datetime
    ended_at: datetime | None


class Rest:
    def __init__(self, http: aiohttp.ClientSession, account: Account) -> None:
        self._http = http
        self._account = account
        self._calls_path = f"/2010-04-01/Accounts/{account.sid}/Calls"

    async def is_over(self, sid: str) -> bool:
        call = await self._request("GET", f"{self._calls_path}/{sid}.json", CALL_SECONDS)
        return call.get("status") in OVER

    async def redirect(self, sid: str, twiml: str) -> bool:
        """Replaces the call's TwiML, which ends its stream. False if the call is over."""
        try:
            path = f"{self._calls_path}/{sid}.json"
            await self._request("POST", path, CALL_SECONDS, data={"Twiml": twiml})
        except RestError as error:
            if error.code == _NOT_IN_PROGRESS:
                return False
            raise
        return True

    async def calls_to(self, number: str, since: datetime) -> AsyncIterator[ListedCall]:
        query = {"To": number, "StartTime>": f"{since:%Y-%m-%dT%H:%M:%SZ}", "PageSize": 1000}
        path = str(URL(f"{self._calls_path}.json").with_query(query))  # type: ignore[arg-type]
        async for call in self._every(path, "calls"):
            yield _listed(call)

    def numbers(self) -> AsyncIterator[dict[str, Any]]:
        path = f"/2010-04-01/Accounts/{self._account.sid}/IncomingPhoneNumbers.json?PageSize=1000"
        return self._every(path, "incoming_phone_numbers")

    async def _every(self, path: str, key: str) -> AsyncIterator[dict[str, Any]]:
        for _ in range(MOST_PAGES):
            page = await self._request("GET", path, PAGE_SECONDS)
            for each in page.get(key, []):
                yield each
            if not (path := page.get("next_page_uri", "")):
                return
        raise RestError(f"the list of {key} has over {MOST_PAGES} pages")

    async def _request(
        self, method: str, path: str, seconds: float, **options: Any
    ) -> dict[str, Any]:
        account = self._account
        if not (account.sid and account.auth_token):
            raise RestError("TWILIO_ACCOUNT_SID or TWILIO_AUTH_TOKEN is not set")
        # Only the path of a next page is taken, so that the token goes to no other host.
        url = URL(account.api_url.rstrip("/") + URL(path, encoded=True).raw_path_qs, encoded=True)
        headers = {"Authorization": aiohttp.encode_basic_auth(account.sid, account.auth_token)}
        try:
            async with (
                asyncio.timeout(seconds),
                self._http.request(
                    method, url, headers=headers, allow_redirects=False, **options
                ) as response,
            ):
                body = await response.json(content_type=None)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise RestError(
                f"Twilio's API gave no usable answer ({type(error).__name__})"
            ) from None
        body = body if isinstance(body, dict) else {}
        if response.status >= 300:
            reason = f"Twilio's API answered HTTP {response.status}, code {body.get('code')}"
            raise RestError(reason, body.get("code"))
        return body


def _listed(call: dict[str, Any]) -> ListedCall:
    ended = call.get("end_time") or call.get("date_updated") or call.get("start_time")
    return ListedCall(
        sid=call["sid"],
        caller=call.get("from") or "",
        inbound=call.get("direction") == "inbound",
        status=call["status"],
        started_at=parsedate_to_datetime(call.get("start_time") or call["date_created"]),
        ended_at=parsedate_to_datetime(ended) if ended and call["status"] in OVER else None,
    )
