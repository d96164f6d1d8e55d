"""The Realtime server: who may connect, and which session carries which call."""

import asyncio
import math
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Literal, Protocol, Self

from aiohttp import web

from simulator import loopback
from simulator.provider.behaviour import Behaviour
from simulator.provider.events import Refused
from simulator.provider.schema import MAX_APPEND_BYTES
from simulator.provider.session import Session
from simulator.provider.voice import Spoken
from simulator.waiting import until

PATH = "/v1/realtime"
CLOSE_SECONDS = 2

# An HTTP status, a close straight after the upgrade, or one of the fatal errors.
Refusal = int | Literal["close", "key", "quota"]

_BAD_KEY = Refused("invalid_api_key", "Incorrect API key provided."), 3000
_NO_QUOTA = (
    Refused("insufficient_quota", "You exceeded your current quota.", kind="insufficient_quota"),
    1013,
)


class HasSid(Protocol):
    sid: str


@dataclass(eq=False)
class Realtime(Behaviour):
    """Serves the Realtime protocol at `url`, as an async context manager."""

    url: str = field(default="", init=False)
    sessions: list[Session] = field(default_factory=list, init=False, repr=False)
    # Every attempt to connect, refused ones included.
    attempts: int = field(default=0, init=False)
    _refusal: Refusal = field(default="close", init=False, repr=False)
    _refusals_left: float = field(default=0, init=False, repr=False)
    _stack: AsyncExitStack = field(default_factory=AsyncExitStack, init=False, repr=False)

    async def __aenter__(self) -> Self:
        origin = await self._stack.enter_async_context(loopback.serve([self.route()]))
        self.url = origin.replace("http", "ws", 1) + PATH
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        for session in self.open_sessions:
            session.abort()
        await self._stack.aclose()

    def route(self) -> web.RouteDef:
        """Returns the route, so that another application can serve it in place of this server."""
        return web.get(PATH, self._handle)

    @property
    def open_sessions(self) -> list[Session]:
        return [session for session in self.sessions if not session.closed]

    @property
    def answers(self) -> list[Spoken]:
        """The spoken answers of all sessions, oldest first."""
        spoken = (answer for session in self.sessions for answer in session.answers)
        return sorted(spoken, key=lambda answer: answer.serial)

    def refuse(self, how: Refusal, times: float = math.inf) -> None:
        """Turns away new connections. Open sessions go on."""
        self._refusal, self._refusals_left = how, times

    def accept(self) -> None:
        self._refusals_left = 0

    async def session_for(self, call: HasSid, within_seconds: float = 10) -> Session:
        """Waits for the call's audio to reach an open session, and returns that session."""
        since = time.monotonic()

        def carrier() -> Session | None:
            fed = (s for s in reversed(self.open_sessions) if s.last_audio_at > since)
            return next((session for session in fed if session.call_sid == call.sid), None)

        return await until(carrier, within_seconds, f"a session with the audio of {call.sid}")

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        self.attempts += 1
        refusal = self._refusal if self._refusals_left > 0 else None
        self._refusals_left -= 1
        await asyncio.sleep(self.connect_seconds)
        if isinstance(refusal, int):
            return web.Response(status=refusal)
        socket = web.WebSocketResponse(
            timeout=CLOSE_SECONDS,
            autoclose=False,
            autoping=False,
            compress=False,
            max_msg_size=2 * MAX_APPEND_BYTES,
        )
        transport = request.transport
        if transport is None or transport.is_closing():
            return web.Response(status=400)
        await socket.prepare(request)
        if refusal == "close":
            await socket.close(code=1011)
        elif objection := self._objection(request, refusal):
            error, code = objection
            with suppress(ConnectionError):
                await socket.send_json(error.event())
            await socket.close(code=code, message=error.close_reason)
        else:
            session = Session(self, request.query["model"], socket, transport)
            self.sessions.append(session)
            try:
                await session.run()
            finally:
                if not self.keep_history:
                    self.sessions.remove(session)
        return socket

    def _objection(self, request: web.Request, refusal: str | None) -> tuple[Refused, int] | None:
        """Returns the fatal error that refuses this connection, if any, and its close code."""
        headers, model = request.headers, request.query.get("model")
        # Azure takes the key in `api-key`.
        azure = f"Bearer {headers['api-key']}" if "api-key" in headers else None
        if not (authorization := headers.get("Authorization", azure)):
            return Refused(None, "Missing bearer or basic authentication in header"), 3000
        if refusal == "key" or authorization != f"Bearer {self.api_key}":
            return _BAD_KEY
        if "realtime=v1" in headers.get("OpenAI-Beta", ""):
            return Refused("beta_api_shape_disabled", "The Realtime beta API was removed."), 4000
        if not model:
            return Refused("missing_model", "You must provide a model parameter."), 4000
        if model not in self.models:
            if "realtime" not in model:
                return Refused("invalid_model", f"'{model}' is not a Realtime model."), 4000
            return Refused("model_not_found", f"The model '{model}' does not exist."), 4004
        return _NO_QUOTA if refusal == "quota" else None
