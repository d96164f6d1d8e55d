"""LiveKit Agents between Twilio and the Realtime API, with its own reconnection left as it comes.

PORT=… REALTIME_URL=… OPENAI_API_KEY=… .venv/peers/bin/python benchmarks/peers/livekit_bot.py

A LiveKit server would usually hold the call, and give the agent a room's audio. Here Twilio's
stream takes the place of the room, so only faults of the model's session say anything of LiveKit.
"""

import asyncio
import audioop
import json
import time
from base64 import b64decode, b64encode
from contextlib import suppress

import aiohttp
from fastapi import WebSocket, WebSocketDisconnect
from hosting import API_KEY, INSTRUCTIONS, OPENING, REALTIME_URL, app, serve
from livekit import rtc
from livekit.agents import Agent, AgentSession
from livekit.agents.voice import io
from livekit.plugins.openai.realtime import RealtimeModel

MODEL = "gpt-realtime-2.1"
# A room gives an agent its audio at the model's rate, so the agent's own resampler adds no delay.
PHONE_RATE, ROOM_RATE = 8000, 24000


class Microphone(io.AudioInput):
    def __init__(self):
        super().__init__(label="Twilio")
        self.frames, self.resampling = asyncio.Queue(), None

    def hear(self, payload):
        linear = audioop.ulaw2lin(b64decode(payload), 2)
        audio, self.resampling = audioop.ratecv(
            linear, 2, 1, PHONE_RATE, ROOM_RATE, self.resampling
        )
        self.frames.put_nowait(rtc.AudioFrame(audio, ROOM_RATE, 1, len(audio) // 2))

    async def __anext__(self):
        return await self.frames.get()


class Speaker(io.AudioOutput):
    """Queues messages for Twilio, and tells the agent how much of each answer was played."""

    def __init__(self):
        capabilities = io.AudioOutputCapabilities(pause=False)
        super().__init__(label="Twilio", capabilities=capabilities, sample_rate=PHONE_RATE)
        self.outbox, self.stream_sid = asyncio.Queue(), None
        self.answers = 0
        self.began_at, self.sent_seconds = None, 0.0

    def tell_twilio(self, kind, **fields):
        self.outbox.put_nowait({"event": kind, "streamSid": self.stream_sid, **fields})

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if self.began_at is None:
            self.answers += 1
            self.began_at, self.sent_seconds = time.time(), 0.0
            self.on_playback_started(created_at=self.began_at)
        self.sent_seconds += frame.duration
        payload = b64encode(audioop.lin2ulaw(bytes(frame.data), 2)).decode()
        self.tell_twilio("media", media={"payload": payload})

    def flush(self):
        super().flush()
        if self.began_at is not None:
            self.tell_twilio("mark", mark={"name": str(self.answers)})

    def clear_buffer(self):
        if self.began_at is not None:
            super().flush()
            self.tell_twilio("clear")
            self.finish(min(self.sent_seconds, time.time() - self.began_at), interrupted=True)

    def mark_returned(self, name):
        if self.began_at is not None and name == str(self.answers):
            self.finish(self.sent_seconds, interrupted=False)

    def finish(self, seconds, interrupted):
        self.began_at = None
        self.on_playback_finished(playback_position=seconds, interrupted=interrupted)


def agent_session(http):
    model = RealtimeModel(model=MODEL, api_key=API_KEY, base_url=REALTIME_URL, http_session=http)
    # The provider detects turns, as it does for the other bridges. The warm-up would discard the
    # caller's speech for the first seconds, to spare an echo canceller that is not here.
    return AgentSession(
        llm=model,
        vad=None,
        turn_handling={"turn_detection": "realtime_llm"},
        aec_warmup_duration=None,
    )


async def from_twilio(twilio, session, microphone, speaker):
    async for text in twilio.iter_text():
        message = json.loads(text)
        if message["event"] == "media":
            microphone.hear(message["media"]["payload"])
        elif message["event"] == "mark":
            speaker.mark_returned(message["mark"]["name"])
        elif message["event"] == "start":
            speaker.stream_sid = message["start"]["streamSid"]
            await session.start(Agent(instructions=INSTRUCTIONS))
            session.generate_reply(instructions=OPENING)


async def to_twilio(twilio, speaker):
    while message := await speaker.outbox.get():
        await twilio.send_text(json.dumps(message))
    await twilio.close()


@app.websocket("/twilio/stream")
async def stream(twilio: WebSocket):
    """The call ends when Twilio ends it, or when the agent gives up."""
    await twilio.accept()
    async with aiohttp.ClientSession() as http:
        session, microphone, speaker = agent_session(http), Microphone(), Speaker()
        session.input.audio, session.output.audio = microphone, speaker
        session.on("close", lambda _: speaker.outbox.put_nowait(None))
        sending = asyncio.create_task(to_twilio(twilio, speaker))
        try:
            await from_twilio(twilio, session, microphone, speaker)
        finally:
            await session.aclose()
            with suppress(RuntimeError, WebSocketDisconnect):
                await sending


if __name__ == "__main__":
    serve()
