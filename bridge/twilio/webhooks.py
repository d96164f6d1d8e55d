"""Twilio's webhooks. They are plain ASGI, so that no middleware can make them wait for Postgres."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import TooManyFieldsSent
from django.http import QueryDict

from bridge.call.profile import Identity
from bridge.runtime.router import Router
from bridge.twilio import parties, transfers, twiml
from bridge.twilio.rest import OVER
from common.asgi import respond

logger = logging.getLogger(__name__)

BODY_LIMIT_BYTES = 64 * 1024
BODY_SECONDS = 15.0
_CALL_SID = re.compile(r"[\w-]{1,64}", re.ASCII)
_STREAM_QUERY = re.compile(rb"stream=(\d{1,3})-(\d{1,14})")
_DIAL_QUERY = re.compile(rb"dial=(\d{1,15})")


class RefusedError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Request:
    identity: Identity
    stream: int | None  # the one that it is about, where our own URL says so
    form: QueryDict
    may_dial: str  # a transfer number that still needs a caller ID, where our own URL says so


async def voice(router: Router, request: Request) -> str:
    return router.answer(request.identity)


async def resume(router: Router, request: Request) -> str:
    """Twilio comes here when a stream has ended, and when a transfer has."""
    if request.may_dial or "DialCallStatus" in request.form:
        return await _after_dial(router, request)
    if request.form.get("CallStatus") in OVER:
        return await status(router, request)
    return await router.resume(request.identity, request.stream)


async def _after_dial(router: Router, request: Request) -> str:
    """Twilio reports a transfer's result even if the caller is the one who has hung up."""
    identity, account = request.identity, router.account
    caller_left = request.form.get("CallStatus") in OVER
    result = str(request.form.get("DialCallStatus", "canceled" if caller_left else "failed"))
    if caller_left:
        router.hung_up(identity.sid)
    elif request.may_dial and result == "failed":
        tried = parties.number_of(identity.called)
        if caller_id := await transfers.other_caller_id(account, identity.sid, tried):
            return twiml.dial(account, request.may_dial, caller_id)
    return router.after_transfer(identity, result)


async def status(router: Router, request: Request) -> str:
    """Takes both the number's status callback and the stream's."""
    sid, form = request.identity.sid, request.form
    if form.get("StreamEvent") == "stream-error":
        router.stream_failed(sid, request.stream, str(form.get("StreamSid", "")))
    elif form.get("CallStatus") in OVER:
        router.hung_up(sid)
    return "<Response><Hangup/></Response>"


class Webhook:
    def __init__(
        self, router: Router, handler: Callable[[Router, Request], Awaitable[str]]
    ) -> None:
        self._router = router
        self._handler = handler

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            request = await self._read(scope, receive)
        except RefusedError as refusal:
            logger.warning("Refused %s: %s", scope["path"], refusal)
            await respond(send, refusal.status, "text/plain", f"Refused: {refusal}\n")
        else:
            await respond(send, 200, "text/xml", await self._handler(self._router, request))

    async def _read(self, scope: Any, receive: Any) -> Request:
        if scope["method"] != "POST":
            raise RefusedError(405, "set the webhook's method to POST")
        try:
            async with asyncio.timeout(BODY_SECONDS):
                form = QueryDict(await _body(receive))
        except TimeoutError:
            raise RefusedError(408, "the body did not arrive") from None
        except TooManyFieldsSent:
            raise RefusedError(413, "the body has too many fields") from None
        self._check_signature(scope, form)
        sid = str(form.get("CallSid", ""))
        if not _CALL_SID.fullmatch(sid):
            raise RefusedError(400, "CallSid is missing or malformed")
        query = _STREAM_QUERY.fullmatch(scope["query_string"])
        stream, started_at = (int(query[1]), int(query[2]) / 1000) if query else (None, time.time())
        caller, called = (parties.clean(str(form.get(name, ""))) for name in ("From", "To"))
        dial = _DIAL_QUERY.fullmatch(scope["query_string"])
        may_dial = f"+{dial[1].decode()}" if dial else ""
        return Request(Identity(sid, caller, called, started_at), stream, form, may_dial)

    def _check_signature(self, scope: Any, form: QueryDict) -> None:
        router, account = self._router, self._router.account
        if not account.signed_webhook(scope, form):
            if account.may_have_sent(scope, form):
                router.badly_signed_at.append(time.time())
            raise RefusedError(403, account.why_refused(scope))
        router.signed_at = time.time()


async def _body(receive: Any) -> bytes:
    body = b""
    while True:
        event = await receive()
        body += bytes(event.get("body", b""))
        if len(body) > BODY_LIMIT_BYTES:
            raise RefusedError(413, f"the body is over {BODY_LIMIT_BYTES} bytes")
        if not event.get("more_body"):
            return body
