"""A relay in the usual tutorial manner: FastAPI, `websockets` and `json`, with no recovery.

PORT=… REALTIME_URL=… OPENAI_API_KEY=… .venv/peers/bin/python benchmarks/peers/plain.py
"""

import asyncio
import json
from contextlib import suppress

import websockets
from fastapi import WebSocket, WebSocketDisconnect
from hosting import API_KEY, INSTRUCTIONS, OPENING, REALTIME_URL, app, serve

MODEL = "gpt-realtime-2.1"
ULAW = {"type": "audio/pcmu"}
SESSION = {
    "type": "realtime",
    "instructions": INSTRUCTIONS,
    "output_modalities": ["audio"],
    "audio": {
        "input": {
            "format": ULAW,
            "turn_detection": {"type": "server_vad"},
            "transcription": {"model": "gpt-4o-mini-transcribe"},
        },
        "output": {"format": ULAW},
    },
}


class Relay:
    def __init__(self, twilio, model):
        self.twilio, self.model = twilio, model
        self.stream_sid = None
        # Twilio's clock, and what it read when the answer being played began.
        self.now_ms = self.answer_began_ms = 0
        self.answer_id = None
        self.marks_out = 0

    async def tell_model(self, kind, **fields):
        await self.model.send(json.dumps({"type": kind, **fields}))

    async def tell_twilio(self, kind, **fields):
        message = {"event": kind, "streamSid": self.stream_sid, **fields}
        await self.twilio.send_text(json.dumps(message))

    async def greet(self):
        content = [{"type": "input_text", "text": OPENING}]
        item = {"type": "message", "role": "user", "content": content}
        await self.tell_model("session.update", session=SESSION)
        await self.tell_model("conversation.item.create", item=item)
        await self.tell_model("response.create")

    async def from_twilio(self):
        async for text in self.twilio.iter_text():
            message = json.loads(text)
            if message["event"] == "media":
                media = message["media"]
                self.now_ms = int(media["timestamp"])
                await self.tell_model("input_audio_buffer.append", audio=media["payload"])
            elif message["event"] == "mark":
                self.marks_out -= 1
            elif message["event"] == "start":
                self.stream_sid = message["start"]["streamSid"]
                await self.greet()

    async def from_model(self):
        async for text in self.model:
            event = json.loads(text)
            if event["type"] == "response.output_audio.delta":
                if event["item_id"] != self.answer_id:
                    self.answer_id, self.answer_began_ms = event["item_id"], self.now_ms
                self.marks_out += 1
                await self.tell_twilio("media", media={"payload": event["delta"]})
                await self.tell_twilio("mark", mark={"name": "delta"})
            elif event["type"] == "input_audio_buffer.speech_started":
                await self.interrupt()
            elif event["type"] == "error":
                print(event["error"], flush=True)

    async def interrupt(self):
        if self.marks_out and self.answer_id:
            await self.tell_twilio("clear")
            await self.tell_model(
                "conversation.item.truncate",
                item_id=self.answer_id,
                content_index=0,
                audio_end_ms=self.now_ms - self.answer_began_ms,
            )
            self.answer_id = None


@app.websocket("/twilio/stream")
async def stream(twilio: WebSocket):
    """When either side ends, so does the other."""
    await twilio.accept()
    url, headers = f"{REALTIME_URL}?model={MODEL}", {"Authorization": f"Bearer {API_KEY}"}
    async with websockets.connect(url, additional_headers=headers, compression=None) as model:
        relay = Relay(twilio, model)
        tasks = [asyncio.create_task(relay.from_twilio()), asyncio.create_task(relay.from_model())]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        for task in done:
            with suppress(websockets.ConnectionClosed, WebSocketDisconnect):
                task.result()
    with suppress(RuntimeError, WebSocketDisconnect):
        await twilio.close()


if __name__ == "__main__":
    serve()
