"""The least that a bridge can be, for the simulator's own tests."""

import asyncio
from contextlib import AsyncExitStack, suppress

import aiohttp
from aiohttp import web

from simulator import loopback

KEY, ACCOUNT, TOKEN = "sk-simulated", "AC" + "0" * 32, "simulated-token"
MODEL = "gpt-realtime-2.1"
PCMU = {"type": "audio/pcmu"}


def configuration(**audio_input):
    audio = {"input": {"format": PCMU, **audio_input}, "output": {"format": PCMU}}
    return {"type": "session.update", "session": {"type": "realtime", "audio": audio}}


class Relay:
    """Greets, passes audio both ways, clears on speech, and can replace a lost session."""

    def __init__(self, realtime_url):
        self.realtime_url = realtime_url
        self.recovers = True
        self.ready = True
        self.probes = self.streams = 0
        self.answered = False
        self.statuses = []
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        self.http = await self._stack.enter_async_context(loopback.client())
        routes = [
            web.get("/readyz", self.readyz),
            web.post("/twilio/voice", self.voice),
            web.post("/twilio/status", self.status),
            web.get("/twilio/stream", self.stream),
        ]
        self.url = await self._stack.enter_async_context(loopback.serve(routes))
        return self

    async def __aexit__(self, *exc_info):
        await self._stack.aclose()

    async def readyz(self, request):
        self.probes += 1
        return web.Response(status=200 if self.ready else 503)

    async def voice(self, request):
        fresh = (await request.post())["CallStatus"] == "ringing"
        stream = f'<Stream url="{self.url.replace("http", "ws")}/twilio/stream"/>'
        verb = f'<Connect action="/twilio/voice">{stream}</Connect>'
        body = f"<Response>{verb if fresh or self.recovers else ''}</Response>"
        return web.Response(text=body, content_type="text/xml")

    async def status(self, request):
        self.statuses.append(dict(await request.post()))
        return web.Response(status=204)

    async def stream(self, request):
        phone = web.WebSocketResponse()
        await phone.prepare(request)
        await phone.receive()
        sid = (await phone.receive_json())["streamSid"]
        self.streams += 1
        sessions = []
        down = asyncio.create_task(self.down(phone, sid, sessions))
        try:
            async for message in phone:
                if sessions and (media := message.json().get("media")):
                    event = {"type": "input_audio_buffer.append", "audio": media["payload"]}
                    with suppress(ConnectionError):
                        await sessions[-1].send_json(event)
        finally:
            down.cancel()
        return phone

    async def down(self, phone, sid, sessions):
        url, headers = f"{self.realtime_url}?model={MODEL}", {"Authorization": f"Bearer {KEY}"}
        with suppress(aiohttp.ClientError, ConnectionError):
            for _ in range(3 if self.recovers else 1):
                async with self.http.ws_connect(url, headers=headers) as model:
                    await model.send_json(configuration())
                    if not sessions:
                        await model.send_json({"type": "response.create"})
                    sessions.append(model)
                    async for message in model:
                        event = message.json()
                        if event["type"] == "response.output_audio.delta":
                            self.answered = True
                            media = {"event": "media", "media": {"payload": event["delta"]}}
                            await phone.send_json({**media, "streamSid": sid})
                        elif event["type"] == "input_audio_buffer.speech_started":
                            await phone.send_json({"event": "clear", "streamSid": sid})
        await phone.close()
