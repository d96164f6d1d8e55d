"""The Calls resource, and the list of numbers, of Twilio's REST API."""

import asyncio
import base64
import hmac
import re
from collections.abc import Mapping
from datetime import datetime
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import web

from simulator.phone import listing, twiml
from simulator.phone.history import API_VERSION, FINAL_STATUSES, History, Record, in_utc
from simulator.phone.line import Fetch, Inline
from simulator.phone.problem import Problem
from simulator.phone.stream import new_sid

TWIML_LIMIT = 4000
REQUEST_LIMIT = 1000
_CALLS = re.compile(rf"/{API_VERSION}/Accounts/(?P<account>\w+)/Calls(/(?P<sid>\w+))?\.json")
# By error code. Any other is a 400.
_STATUSES = {20003: 401, 20004: 405, 20404: 404}
_CODES = {400: 20001} | {status: code for code, status in _STATUSES.items()}


class ApiRequest(NamedTuple):
    method: str
    path: str
    # The form of a POST, or the query of anything else.
    params: dict[str, str]


class RestApi:
    auth_token: str

    def __init__(self, account_sid: str) -> None:
        self.account_sid = account_sid
        # The latest, as they arrive, refused ones included.
        self.api_requests: list[ApiRequest] = []
        self.api_delay_seconds = 0.0
        # An HTTP status that every request gets instead of being served.
        self.api_status: int | None = None
        self.largest_page = 1000
        # Each as the API gives it: `phone_number`, `voice_url` and so on.
        self.numbers: list[Mapping[str, object]] = []
        self._history = History()

    def route(self) -> web.RouteDef:
        """For serving the API as part of another application."""
        return web.route("*", f"/{API_VERSION}/{{path:.*}}", self._handle)

    def add_past_call(
        self,
        to: str,
        status: str,
        started_at: datetime | float,
        seconds: float = 0,
        from_: str = "+12025550100",
        direction: str = "inbound",
    ) -> str:
        """List a call that never reached the bridge, and return its sid."""
        record = Record(new_sid("CA"), to, from_, status, in_utc(started_at), seconds, direction)
        self._history.ended.append(record)
        return record.sid

    async def _handle(self, request: web.Request) -> web.Response:
        given = await request.post() if request.method == "POST" else request.query
        params = {name: value for name, value in given.items() if isinstance(value, str)}
        self.api_requests.append(ApiRequest(request.method, request.path, params))
        del self.api_requests[:-REQUEST_LIMIT]
        await asyncio.sleep(self.api_delay_seconds)
        if status := self.api_status:
            forced = Problem(_CODES.get(status, 20000 + status), HTTPStatus(status).phrase)
            return _error(status, forced)
        try:
            return web.json_response(self._serve(request, params))
        except Problem as problem:
            return _error(_STATUSES.get(problem.code, 400), problem)

    def _serve(self, request: web.Request, params: dict[str, str]) -> Mapping[str, object]:
        expected = b"Basic " + base64.b64encode(f"{self.account_sid}:{self.auth_token}".encode())
        given = request.headers.get("Authorization", "").encode(errors="replace")
        match = _CALLS.fullmatch(request.path)
        foreign = match and match["account"] != self.account_sid
        if foreign or not hmac.compare_digest(given, expected):
            raise Problem(20003, "Authenticate")
        numbers_path = f"/{API_VERSION}/Accounts/{self.account_sid}/IncomingPhoneNumbers.json"
        if (request.method, request.path) == ("GET", numbers_path):
            return {"incoming_phone_numbers": self.numbers, "next_page_uri": None}
        missing = Problem(20404, f"The requested resource {request.path} was not found")
        if not match:
            raise missing
        if request.method != "GET" and not (request.method == "POST" and match["sid"]):
            raise Problem(20004, "Method not allowed")
        if not match["sid"]:
            records = self._history.records()
            return listing.page_of(
                records, self.account_sid, request.path, params, self.largest_page
            )
        if not (record := self._history.find(match["sid"])):
            raise missing
        if request.method == "POST":
            self._update(record, params)
            record = self._history.find(record.sid) or record
        return record.resource(self.account_sid)

    def _update(self, record: Record, form: dict[str, str]) -> None:
        status, document = form.get("Status"), _document(form)
        if status not in (None, "completed", "canceled"):
            raise Problem(20001, f"Invalid Status: {status}")
        line = self._history.live.get(record.sid)
        ringing = record.status == "ringing"
        if not line or record.status in FINAL_STATUSES or (ringing and not status):
            raise Problem(21220, "Call is not in-progress. Cannot redirect.")
        # `canceled` leaves an answered call alone.
        if status == "completed" or (status and ringing):
            line.complete()
        elif document:
            line.redirect(document)


def _document(form: dict[str, str]) -> Fetch | Inline | None:
    """As at Twilio, `Url` wins over `Twiml`, and neither is read before the call follows it."""
    if len(form.get("Twiml", "")) > TWIML_LIMIT:
        raise Problem(32018, "Twiml size exceeded maximum allowed value")
    if "Url" not in form:
        return Inline(form["Twiml"]) if "Twiml" in form else None
    if not twiml.is_absolute(form["Url"]):
        raise Problem(21205, f"Url is not a valid URL: {form['Url']}")
    if (method := form.get("Method", "POST").upper()) not in ("GET", "POST"):
        raise Problem(20001, f"Invalid Method: {method}")
    return Fetch(form["Url"], method)


def _error(status: int, problem: Problem) -> web.Response:
    body = {
        "code": problem.code,
        "message": problem.message,
        "more_info": f"https://www.twilio.com/docs/errors/{problem.code}",
        "status": status,
    }
    headers = {"WWW-Authenticate": 'Basic realm="Twilio API"'} if status == 401 else None
    return web.json_response(body, status=status, headers=headers)
