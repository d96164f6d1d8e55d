"""The endpoint at which a running demo places one call on request."""

import base64
import hmac
from dataclasses import asdict

from aiohttp import web

from simulator.demo.call_plan import MAX_CALLS, Plan
from simulator.demo.caller import Caller
from simulator.phone.exchange import Twilio
from simulator.provider.server import Realtime
from simulator.receiver import read_json
from simulator.restaurant import Restaurant

PATH = "/control/call"


class Control:
    def __init__(self, twilio: Twilio, realtime: Realtime, restaurant: Restaurant) -> None:
        self._twilio = twilio
        self._realtime = realtime
        self._restaurant = restaurant
        self._calls = 0

    def route(self) -> web.RouteDef:
        return web.post(PATH, self._handle)

    async def _handle(self, request: web.Request) -> web.Response:
        """Answers when the call is over. If the client leaves first, the caller hangs up."""
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {self._twilio.auth_token}".encode()):
            raise web.HTTPUnauthorized(text="The token is not this demo's.")
        body = await read_json(request)
        try:
            speech = base64.b64decode(body["speech"], validate=True) if body.get("speech") else None
            plan = Plan(
                body["seconds"], body["fault"], body["at_seconds"], speech, body.get("caller")
            )
        except (KeyError, TypeError, ValueError) as error:
            raise web.HTTPBadRequest(text=f"Not a valid plan: {error}") from None
        if self._calls >= MAX_CALLS:
            raise web.HTTPTooManyRequests(text=f"{MAX_CALLS} requested calls are in progress.")
        self._calls += 1
        try:
            call = await self._twilio.call(from_=plan.caller)
            report = await Caller(call, self._realtime, plan, self._restaurant).converse()
        except TimeoutError as error:
            raise web.HTTPGatewayTimeout(text=str(error)) from None
        finally:
            self._calls -= 1
        recording = call.recording() if body.get("record") else b""
        return web.json_response(
            {"report": asdict(report), "recording": base64.b64encode(recording).decode()}
        )
