"""A scripted bridge, which checks what Twilio sends it with `twilio`'s validator."""

import asyncio
import base64

from aiohttp import web
from twilio.request_validator import RequestValidator
from twilio.twiml.voice_response import VoiceResponse

from simulator import loopback, until
from tests.simulator.relay import TOKEN

PUBLIC, STREAM = "https://calls.example.com", "wss://calls.example.com/stream"


def connect(url=STREAM, action="/resume", value="t"):
    response = VoiceResponse()
    stream = response.connect(action=action).stream(url=url, status_callback=f"{PUBLIC}/events?v=1")
    stream.parameter(name="token", value=value)
    return str(response)


class Server:
    """Answers each path from a list of TwiML documents, HTTP statuses and stalls (None)."""

    def __init__(self):
        self.replies = {"/twilio/voice": [connect()]}
        self.requests, self.messages, self.signatures = [], [], []
        self.ready = True

    def serve(self):
        return loopback.serve(
            [
                web.get("/readyz", self.readyz),
                web.get("/stream", self.stream),
                web.route("*", "/{path:.*}", self.webhook),
            ]
        )

    async def readyz(self, request):
        return web.Response(status=200 if self.ready else 503)

    def stream_events(self):
        return sorted(form["StreamEvent"] for form in self.forms("/events"))

    def forms(self, path):
        return [form for where, form, _ in self.requests if where == path]

    def events(self, kind):
        return [message[kind] for message in self.messages if message["event"] == kind]

    def verify(self, request, url, form):
        signature = request.headers["X-Twilio-Signature"]
        self.signatures.append(RequestValidator(TOKEN).validate(url, form, signature))
        self.requests.append((request.path, form, request.headers))

    async def webhook(self, request):
        origin = PUBLIC.replace("https", "wss") if "Upgrade" in request.headers else PUBLIC
        self.verify(request, origin + request.raw_path, dict(await request.post()))
        reply = (self.replies.get(request.path) or ["<Response/>"]).pop(0)
        if reply is None:
            await asyncio.sleep(60)
        if isinstance(reply, int):
            return web.Response(status=reply)
        return web.Response(text=reply, content_type="text/xml")

    async def stream(self, request):
        self.verify(request, STREAM, {})
        self.socket = socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            self.messages.append(message.json())
        return socket

    async def call(self):
        call = await self.twilio.call()
        self.sid = (await until(lambda: self.events("start")))[0]["streamSid"]
        return call

    async def send(self, event, **fields):
        await self.socket.send_json({"event": event, "streamSid": self.sid, **fields})

    async def play(self, audio, mark):
        await self.send("media", media={"payload": base64.b64encode(audio).decode()})
        await self.send("mark", mark={"name": mark})
