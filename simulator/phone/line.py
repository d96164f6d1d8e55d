"""Twilio's side of one call: it fetches TwiML, follows it, and reports by callback."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import urljoin
from xml.etree.ElementTree import Element

from simulator.phone import twiml
from simulator.phone.playback import Playback
from simulator.phone.problem import Problem
from simulator.phone.stream import Stream, new_sid
from simulator.phone.webhooks import Webhooks

VOICE_PATH = "/twilio/voice"
STATUS_PATH = "/twilio/status"
DOCUMENT_LIMIT = 100

# A request for the next document: its URL, its method, and fields beside the call's own.
Next = tuple[str, str, dict[str, str]]


class Line:
    def __init__(self, webhooks: Webhooks, account_sid: str, to: str, from_: str) -> None:
        self.sid = new_sid("CA")
        self.to = to
        self.from_ = from_
        self.status = "ringing"
        self.said: list[str] = []
        self.dialled: list[str] = []
        self.documents: list[str] = []
        self.streams = 0
        self.errors: list[Problem] = []
        # Why streams ended under the caller. Not in `errors`: a bridge closes some on purpose.
        self.stream_losses: list[Problem] = []
        self.started_at = time.monotonic()
        self._ended_at: float | None = None
        self._account_sid = account_sid
        self._webhooks = webhooks
        self._playback = Playback()
        self._stream: Stream | None = None
        self._hung_up = asyncio.Event()
        self._callbacks = asyncio.TaskGroup()

    @property
    def seconds(self) -> float:
        """How long the call has lasted. Every time in its records is on this clock."""
        return (self._ended_at or time.monotonic()) - self.started_at

    @property
    def params(self) -> dict[str, str]:
        """The form fields of the call's webhooks."""
        return {
            "AccountSid": self._account_sid,
            "ApiVersion": "2010-04-01",
            "CallSid": self.sid,
            "CallStatus": "completed" if self._hung_up.is_set() else self.status,
            "Called": self.to,
            "Caller": self.from_,
            "CallerCity": "",
            "Direction": "inbound",
            "From": self.from_,
            "To": self.to,
        }

    async def _carry(self) -> None:
        """Follow TwiML until the call is over, then report that."""
        async with self._callbacks:
            try:
                await self._follow_documents()
            except Problem as problem:
                self.errors.append(problem)
            self._ended_at = time.monotonic()
            if self.status != "busy":
                self.status = "completed"
            report = {
                "CallStatus": self.status,
                "CallDuration": str(round(self.seconds)),
                "CallbackSource": "call-progress-events",
                "SequenceNumber": "0",
                "Timestamp": formatdate(usegmt=True).replace("GMT", "+0000"),
            }
            await self._notify(self._webhooks.public_url + STATUS_PATH, self.params | report)

    async def _follow_documents(self) -> None:
        request: Next | None = (self._webhooks.public_url + VOICE_PATH, "POST", {})
        while request:
            if len(self.documents) >= DOCUMENT_LIMIT:
                raise Problem(11215, f"The call fetched {DOCUMENT_LIMIT} documents")
            url, method, extra = request
            reply = await self._webhooks.fetch(url, self.params | extra, method)
            if self._hung_up.is_set():
                return
            self.documents.append(reply.body.decode(errors="replace"))
            request = await self._follow(twiml.parse(reply), url)

    async def _follow(self, verbs: list[Element], base: str) -> Next | None:
        for verb in verbs:
            if verb.tag == "Reject" and self.status == "ringing":
                self.status = "busy"
            if verb.tag in ("Hangup", "Reject") or self._hung_up.is_set():
                return None
            target, extra = verb.get("action"), {}
            match verb.tag:
                case "Redirect":
                    target = twiml.text_of(verb)
                case "Say":
                    self.said.append(twiml.text_of(verb))
                case "Dial":
                    self.dialled.append(twiml.text_of(verb))
                    extra = {"DialCallSid": new_sid("CA"), "DialCallStatus": "completed"}
                case "Pause":
                    self.status = "in-progress"
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._hung_up.wait(), int(verb.get("length", "1")))
                case "Connect":
                    await self._connect(verb[0], base)
            if verb.tag != "Redirect":
                self.status = "in-progress"
            if target:
                return _resolve(base, target), verb.get("method", "POST"), extra
        return None

    async def _connect(self, noun: Element, base: str) -> None:
        sid = new_sid("MZ")
        try:
            websocket = await self._webhooks.upgrade(noun.attrib["url"])
        except Problem as problem:
            self.errors.append(problem)
            self._report_stream(noun, base, sid, "stream-error", problem)
            return
        ids = {"accountSid": self._account_sid, "callSid": self.sid}
        self._stream = Stream(sid, websocket, self._playback, lambda: self.seconds, self.errors)
        self._stream.start(ids, {each.attrib["name"]: each.get("value", "") for each in noun})
        self.streams += 1
        self.status = "in-progress"
        self._report_stream(noun, base, sid, "stream-started")
        try:
            lost = await self._stream.run(self._hung_up, ids)
        finally:
            self._stream = None
        if lost:
            self.stream_losses.append(lost)
        self._report_stream(noun, base, sid, "stream-error" if lost else "stream-stopped", lost)

    def _report_stream(
        self, noun: Element, base: str, sid: str, event: str, problem: Problem | None = None
    ) -> None:
        """In the background, so that it races the request for `action`."""
        if not (url := noun.get("statusCallback")):
            return
        params = {
            "AccountSid": self._account_sid,
            "CallSid": self.sid,
            "StreamSid": sid,
            "StreamName": noun.get("name", sid),
            "StreamEvent": event,
            "Timestamp": datetime.now(UTC)
            .isoformat(timespec="milliseconds")
            .replace("+00:00", "Z"),
        }
        if problem:
            params |= {"StreamError": problem.message, "StreamErrorCode": str(problem.code)}
        method = noun.get("statusCallbackMethod", "POST")
        self._callbacks.create_task(self._notify(_resolve(base, url), params, method))

    async def _notify(self, url: str, params: dict[str, str], method: str = "POST") -> None:
        try:
            await self._webhooks.fetch(url, params, method)
        except Problem as problem:
            self.errors.append(problem)


def _resolve(base: str, url: str) -> str:
    try:
        return urljoin(base, url)
    except ValueError:
        raise Problem(11100, f"Invalid URL {url}") from None
