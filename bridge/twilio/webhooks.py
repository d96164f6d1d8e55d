"""Twilio's webhooks. They are plain ASGI, so that no middleware can make them wait for Postgres."""

import asyncio
import logging
import re
from collections.abc import Callable
from typing import Any

from django.core.exceptions import TooManyFieldsSent
from django.http import QueryDict

from bridge.switchboard import Switchboard

logger = logging.getLogger(__name__)

BODY_LIMIT_BYTES = 64 * 1024
BODY_SECONDS = 15.0
_CALL_SID = re.compile(r"[\w-]{1,64}", re.ASCII)
_OVER = {"completed", "busy", "failed", "no-answer", "canceled"}


class RefusedError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def voice(switchboard: Switchboard, sid: str, form: QueryDict) -> str:
    return switchboard.answer(sid, _party(form, "From"), _party(form, "To"))


def resume(switchboard: Switchboard, sid: str, form: QueryDict) -> str:
    if form.get("CallStatus") in _OVER:
        return status(switchboard, sid, form)
    return switchboard.resume(sid, _party(form, "To"))


def status(switchboard: Switchboard, sid: str, form: QueryDict) -> str:
    """Takes both the number's status callback and the stream's."""
    if form.get("StreamEvent") == "stream-error":
        switchboard.stream_failed(sid, str(form.get("StreamSid", "")))
    elif form.get("CallStatus") in _OVER:
        switchboard.hung_up(sid)
    return "<Response/>"


class Webhook:
    def __init__(
        self, switchboard: Switchboard, handler: Callable[[Switchboard, str, QueryDict], str]
    ) -> None:
        self._switchboard = switchboard
        self._handler = handler

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            sid, form = await self._read(scope, receive)
        except RefusedError as refusal:
            logger.warning("Refused %s: %s", scope["path"], refusal)
            await respond(send, refusal.status, "text/plain", f"Refused: {refusal}\n")
        else:
            await respond(send, 200, "text/xml", self._handler(self._switchboard, sid, form))

    async def _read(self, scope: Any, receive: Any) -> tuple[str, QueryDict]:
        if scope["method"] != "POST":
            raise RefusedError(405, "set the webhook's method to POST")
        try:
            async with asyncio.timeout(BODY_SECONDS):
                form = QueryDict(await _body(receive))
        except TimeoutError:
            raise RefusedError(408, "the body did not arrive") from None
        except TooManyFieldsSent:
            raise RefusedError(413, "the body has too many fields") from None
        if not self._switchboard.account.auth_token:
            raise RefusedError(403, "TWILIO_AUTH_TOKEN is not set")
        if not self._switchboard.account.signed_webhook(scope, form):
            raise RefusedError(
                403, "the signature does not match TWILIO_AUTH_TOKEN and STEADYLINE_PUBLIC_URL"
            )
        sid = str(form.get("CallSid", ""))
        if not _CALL_SID.fullmatch(sid):
            raise RefusedError(400, "CallSid is missing or malformed")
        return sid, form


async def respond(send: Any, status: int, content_type: str, text: str) -> None:
    body = text.encode()
    headers = [
        (b"content-type", f"{content_type}; charset=utf-8".encode()),
        (b"content-length", str(len(body)).encode()),
    ]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def _body(receive: Any) -> bytes:
    body = b""
    while True:
        event = await receive()
        body += bytes(event.get("body", b""))
        if len(body) > BODY_LIMIT_BYTES:
            raise RefusedError(413, f"the body is over {BODY_LIMIT_BYTES} bytes")
        if not event.get("more_body"):
            return body


def _party(form: QueryDict, name: str) -> str:
    """A number or a SIP address. Both parties travel in the stream token, and Twilio allows a
    stream's parameter fewer than 500 characters."""
    return re.sub(r"[^\w+@:.;=-]", "", str(form.get(name, "")), flags=re.ASCII)[:80]
