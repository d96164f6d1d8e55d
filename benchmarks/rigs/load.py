"""Generates hundreds of calls from one core.

The simulator's sockets check everything, and cost more than the bridge under test. This module puts
minimal sockets around the simulator's model. Each caller sends 50 frames a second and takes a turn
every 6 s, which gets a 3 s answer in about 11 pieces of audio and 12 of text, as in recordings of
the real service.
"""

import asyncio
import time
from binascii import a2b_base64, b2a_base64
from collections import deque
from contextlib import asynccontextmanager
from xml.etree import ElementTree

import aiohttp
import orjson
from picows import WSListener, WSMsgType, ws_connect, ws_create_server

from simulator import Answer, sign, ulaw
from simulator.phone.stream import new_sid
from simulator.provider import settings
from simulator.provider.behaviour import Behaviour
from simulator.provider.events import Refused, new_id
from simulator.provider.model import Model

TURN_FRAMES, SPEECH_FRAMES, SLOTS = 300, 50, 20
ANSWER = Answer(3, "We have a table by the window at seven. Will that do?")
# A frame's number is in the sign bits of its first samples, which are silent either way.
NUMBER_BYTES = 33
_SIGNS = bytes.maketrans(b"01", b"\xff\x7f")
_BITS = bytes.maketrans(b"\xff\x7f", b"01")
_SILENCE = b2a_base64(b"\xff" * (ulaw.FRAME_BYTES - NUMBER_BYTES), newline=False)
_SPEECH = b2a_base64(
    bytes(0x20 | 0x80 * (n // 16 % 2) for n in range(ulaw.FRAME_BYTES - NUMBER_BYTES)),
    newline=False,
)


class Load:
    def __init__(self, account_sid, auth_token, api_key):
        self.account_sid, self.auth_token = account_sid, auth_token
        self.behaviour = Behaviour(api_key, default_answer=ANSWER, keep_history=False)
        self.url = ""
        self.callers = []
        self.frames = self.turned_away = 0
        self.measuring = False
        self.begin_measuring()

    def begin_measuring(self):
        self.left_at, self.delays, self.lateness, self.answer_bytes = {}, [], [], 0
        # When each piece of an answer left the provider, and how long it took to reach its caller.
        self.answer_left_at, self.answer_delays = {}, []

    @asynccontextmanager
    async def serving(self, tls=None):
        """Plays the provider at `self.url`, over TLS if given a server's `SSLContext`."""
        server = await ws_create_server(self.accept, "127.0.0.1", 0, backlog=1024, ssl=tls)
        port = server.sockets[0].getsockname()[1]
        self.url = f"{'wss' if tls else 'ws'}://127.0.0.1:{port}/v1/realtime"
        clock = asyncio.create_task(self._keep_time())
        try:
            yield self
        finally:
            clock.cancel()
            server.close()

    def accept(self, _request):
        """Returns the provider's side of a new session."""
        return Session(self)

    async def call(self, http, origin):
        url, sid = f"{origin}/twilio/voice", new_sid("CA")
        form = {
            "CallSid": sid,
            "AccountSid": self.account_sid,
            "From": "+12025550123",
            "To": "+12025550100",
        }
        headers = {"X-Twilio-Signature": sign(self.auth_token, url, form)}
        async with http.post(url, data=form, headers=headers, raise_for_status=True) as response:
            stream = ElementTree.fromstring(await response.text()).find("Connect/Stream")
        if stream is None:
            self.turned_away += 1
            return
        parameters = {each.get("name"): each.get("value") for each in stream}
        url, caller = stream.get("url"), Caller(self, sid, parameters, len(self.callers))
        signed = {"X-Twilio-Signature": sign(self.auth_token, url)}
        await ws_connect(lambda: caller, url, extra_headers=signed, websocket_handshake_timeout=30)
        self.callers.append(caller)

    async def grow_to(self, calls, origin, gap_seconds=0.04):
        """Places the calls that are missing. One that is turned away does not ring again."""
        async with aiohttp.ClientSession() as http:
            for _ in range(calls - len(self.callers)):
                await asyncio.gather(self.call(http, origin), asyncio.sleep(gap_seconds))

    def hang_up(self, keep=0):
        """Ends all but the `keep` oldest calls."""
        while len(self.callers) > keep:
            self.callers.pop().hang_up()

    async def _keep_time(self):
        """Sends the frames, spread over each 20 ms as real callers' are. A burst would be
        cheaper."""
        due, slot = time.monotonic(), 0
        while True:
            due, slot = due + ulaw.FRAME_SECONDS / SLOTS, (slot + 1) % SLOTS
            await asyncio.sleep(due - time.monotonic())
            now = time.monotonic()
            if self.measuring:
                self.lateness.append(now - due)
            for caller in self.callers[slot::SLOTS]:
                caller.tick(now)


class Caller(WSListener):
    def __init__(self, load, sid, parameters, number):
        self.load, self.sid, self.stream_sid = load, sid, new_sid("MZ")
        self.parameters = parameters
        self.is_up = False
        self.ticks = 0
        self.turn_at = number * 37 % TURN_FRAMES
        self.marks, self.played_at = deque(), 0.0
        self.template = (
            b'{"event":"media","sequenceNumber":"%d","media":{"track":"inbound","chunk":"%d",'
            b'"timestamp":"%d","payload":"%b%b"},"streamSid":"' + self.stream_sid.encode() + b'"}'
        )

    def post(self, event, **body):
        message = {"event": event, "streamSid": self.stream_sid, event: body}
        self.transport.send(WSMsgType.TEXT, orjson.dumps(message))

    def on_ws_connected(self, transport):
        self.transport, self.is_up = transport, True
        transport.send(WSMsgType.TEXT, b'{"event":"connected","protocol":"Call","version":"1.0.0"}')
        ids = {
            "callSid": self.sid,
            "streamSid": self.stream_sid,
            "accountSid": self.load.account_sid,
        }
        media_format = {"encoding": "audio/x-mulaw", "sampleRate": ulaw.RATE, "channels": 1}
        self.post(
            "start",
            **ids,
            tracks=["inbound"],
            mediaFormat=media_format,
            customParameters=self.parameters,
        )

    def on_ws_disconnected(self, transport):
        self.is_up = False

    def hang_up(self):
        if self.is_up:
            self.post("stop", callSid=self.sid)
            self.transport.send_close()
            self.transport.disconnect()

    def tick(self, now):
        if not self.is_up:
            return
        load = self.load
        load.frames += 1
        self.ticks += 1
        if load.measuring:
            load.left_at[load.frames] = now
        number = b2a_base64(f"{load.frames:033b}".encode().translate(_SIGNS), newline=False)
        speaks = (self.ticks + self.turn_at) % TURN_FRAMES < SPEECH_FRAMES
        ticks, sound = self.ticks, _SPEECH if speaks else _SILENCE
        self.transport.send(
            WSMsgType.TEXT, self.template % (ticks, ticks, ticks * 20, number, sound)
        )
        while self.marks and self.marks[0][0] <= now:
            self.post("mark", name=self.marks.popleft()[1])

    def on_ws_frame(self, transport, frame):
        if frame.msg_type == WSMsgType.CLOSE:
            transport.disconnect()
        elif frame.msg_type == WSMsgType.TEXT:
            message, now = orjson.loads(frame.get_payload_as_memoryview()), time.monotonic()
            if message["event"] == "media":
                payload = message["media"]["payload"]
                if left_at := self.load.answer_left_at.pop(payload, None):
                    self.load.answer_delays.append(now - left_at)
                size_bytes = len(payload) * 3 // 4
                self.load.answer_bytes += size_bytes
                self.played_at = max(self.played_at, now) + size_bytes / ulaw.RATE
            elif message["event"] == "mark":
                self.marks.append((self.played_at, message["mark"]["name"]))
            else:
                self.marks, self.played_at = deque((0, name) for _, name in self.marks), 0.0


class Session(WSListener):
    def __init__(self, load):
        self.load = load
        self.tasks, self.busy = set(), asyncio.Lock()
        config = settings.defaults(load.behaviour.models[0], int(time.time() + 3600))
        self.model = Model(load.behaviour, config, self.emit, self.spawn)

    def emit(self, event):
        if self.transport.underlying_transport.is_closing():
            return
        if self.load.measuring and event["type"] == "response.output_audio.delta":
            # The simulator's watermark makes each piece unlike any other.
            self.load.answer_left_at[event["delta"]] = time.monotonic()
        self.transport.send(WSMsgType.TEXT, orjson.dumps({"event_id": new_id("event"), **event}))

    def spawn(self, job):
        task = asyncio.create_task(job)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def on_ws_connected(self, transport):
        self.transport = transport
        self.emit({"type": "session.created", "session": self.model.config})

    def on_ws_disconnected(self, transport):
        for task in self.tasks:
            task.cancel()

    def on_ws_frame(self, transport, frame):
        if frame.msg_type == WSMsgType.CLOSE:
            transport.send_close()
            transport.disconnect()
        elif frame.msg_type == WSMsgType.TEXT:
            event = orjson.loads(frame.get_payload_as_memoryview())
            if event["type"] == "input_audio_buffer.append":
                self.hear(a2b_base64(event["audio"]))
            else:
                self.spawn(self._handle_in_turn(event))

    def hear(self, audio):
        load = self.load
        if load.left_at and len(audio) % ulaw.FRAME_BYTES == 0:
            for start in range(0, len(audio), ulaw.FRAME_BYTES):
                bits = audio[start : start + NUMBER_BYTES].translate(_BITS)
                if not bits.strip(b"01") and (left_at := load.left_at.pop(int(bits, 2), None)):
                    load.delays.append(time.monotonic() - left_at)
        self.model.hear(audio)

    async def _handle_in_turn(self, event):
        """Keeps events in order, so that a response has the configuration sent just before it."""
        async with self.busy:
            await self.handle(event)

    async def handle(self, event):
        try:
            await self.model.handle(event)
        except Refused as refusal:
            self.emit(refusal.event(event.get("event_id")))
