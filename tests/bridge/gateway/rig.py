"""The gateway's core between a scripted client and the simulator's model, without sockets.

Time is virtual, and a session's events cross to the core one at a time, so that a test can break
the session between any two of them.
"""

import asyncio
import base64
import json
import selectors
from collections import deque
from dataclasses import replace
from itertools import count
from random import Random
from unittest import mock

from bridge.call import commands, events
from bridge.call.events import Failure
from bridge.call.model.provider_health import ProviderHealth
from bridge.call.profile import Identity, Stamp
from bridge.gateway.core.call import GatewayCall
from bridge.gateway.core.requests import OUR_EVENT_ID
from bridge.gateway.core.session import Target
from bridge.realtime import protocol
from bridge.records import CallRecord, OutageRecord, Record, TurnRecord
from simulator import Answer, ulaw, watermark
from simulator.phone.handset import HUM
from simulator.provider import settings
from simulator.provider.behaviour import Behaviour
from simulator.provider.events import Refused, new_id
from simulator.provider.model import Model, decode_audio
from simulator.provider.schema import check_client_event
from tests.bridge.call.rig import PROFILE
from tests.bridge.gateway.view import View

START = 1_800_000_000.0
STEP_SECONDS = 0.1
PCM, ULAW, ALAW = "audio/pcm", "audio/pcmu", "audio/pcma"
BOOK = {"type": "function", "name": "book", "parameters": {"type": "object", "properties": {}}}


class _Clock(selectors.SelectSelector):
    seconds = 0.0

    def select(self, timeout=None):
        self.seconds += timeout or 0
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Clock()
        super().__init__(self._clock)

    def time(self):
        return self._clock.seconds


class Wire:
    """One simulated session, and the events of its own that are still on their way."""

    def __init__(self, rig, number, provider):
        self.number, self.provider = number, provider
        self.received, self.sent, self.errors = [], [], []
        self.on_the_way = deque()
        self.frozen = self.closed = False
        self.tasks = set()
        self._rig = rig
        config = settings.defaults(rig.targets[provider].stamp.model, int(rig.now + rig.lifetime))
        self.model = Model(rig.behaviour, config, self.emit, self._spawn)
        self.emit({"type": "session.created", "session": config})

    @property
    def items(self):
        return [item.body for item in self.model.conversation.items]

    @property
    def context(self):
        """All that the model knows of the conversation, as text."""
        heard = [item.words for item in self.model.conversation.items]
        return json.dumps([self.items, heard], ensure_ascii=False)

    def received_of(self, kind):
        return [event for event in self.received if event["type"] == kind]

    def emit(self, event):
        message = json.dumps({"event_id": new_id("event"), **event}).encode()
        decoded = protocol.decode(message)
        is_first = isinstance(decoded, events.SessionCreated)
        self.on_the_way.append(
            replace(decoded, message=message) if is_first else events.Relayed(decoded, message)
        )
        self.sent.append(message)

    def receive(self, message):
        event = json.loads(message)
        self.received.append(event)
        if self.frozen:
            return
        try:
            check_client_event(event)
            if event["type"] == "input_audio_buffer.append":
                self._rig.call_in_loop(self._hear(event))
            else:
                self._rig.call_in_loop(self.model.handle(event))
        except Refused as refusal:
            self.errors.append(refusal.error["code"])
            self.emit(refusal.event(event.get("event_id")))

    def close(self):
        self.closed = True
        for task in self.tasks:
            task.cancel()

    async def _hear(self, event):
        self.model.hear(decode_audio(event))

    def _spawn(self, job):
        task = self._rig.loop.create_task(job)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task


class Rig:
    def __init__(self, providers=1, earlier=None, audio_format=ULAW, **fields):
        # The simulator sizes an answer's pieces by its serial, so each rig counts from the start.
        self._serials = mock.patch.object(watermark, "_serials", count(1))
        self._serials.start()
        self.loop = _VirtualLoop()
        self.behaviour = Behaviour("", default_answer=Answer(0.6, pace=2.0))
        self.profile = replace(PROFILE, **fields)
        self.targets = [
            Target(ProviderHealth(), Stamp("first", PROFILE.model, "gpt-transcribe")),
            Target(ProviderHealth(), Stamp("second", "gpt-realtime-1.5", "whisper-1"), "whisper-1"),
        ][:providers]
        self.view, self.messages, self.records = View(), [], []
        self.wires = {}
        self.refusing = set()  # the providers that take no connection
        self.lifetime = 3600
        self.audio_format = audio_format
        self.streams = True  # the client sends silence while the caller says nothing
        self.background = ulaw.SILENCE  # what that silence is made of
        self._break_when = None
        self._frames = {}
        identity = Identity(earlier.call.id if earlier else "GW1", "", "", START)
        self.call = GatewayCall(
            identity, "id", self.profile, self.targets, "node", Random(0), earlier, self.now
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for wire in self.wires.values():
            wire.close()
        self.loop.run_until_complete(asyncio.sleep(0))
        self.loop.close()
        self._serials.stop()

    @property
    def now(self):
        return START + self.loop.time()

    @property
    def session(self):
        """The session in use."""
        return self.wires[self.call._model.session]

    @property
    def record(self):
        return self.latest(CallRecord)[0]

    @property
    def outages(self):
        return [(outage.cause, outage.result) for outage in self.latest(OutageRecord)]

    @property
    def turns(self):
        return sorted(self.latest(TurnRecord), key=lambda turn: turn.number)

    def latest(self, kind):
        return list({each.id: each for each in self.records if isinstance(each, kind)}.values())

    def forget_history(self):
        """Frees what the rig itself has kept, for a long call."""
        self.wires = {number: wire for number, wire in self.wires.items() if not wire.closed}
        for wire in self.wires.values():
            del wire.sent[:], wire.received[:]
        del self.messages[:], self.view.events[1:]

    def call_in_loop(self, job):
        return self.loop.run_until_complete(job)

    def start(self, transcribes=True, turns="server_vad", **session):
        """Connects, and configures the session as a client would."""
        self.do(self.call.start)
        self.deliver()
        formats = {"format": {"type": self.audio_format}}
        heard = formats | {"turn_detection": {"type": turns} if isinstance(turns, str) else turns}
        if transcribes:
            heard["transcription"] = {"model": "gpt-4o-transcribe"}
        audio = {"input": heard, "output": formats}
        self.update(instructions="Take bookings.", tools=[BOOK], audio=audio, **session)
        self.deliver()
        return self

    def do(self, step, *given):
        """Runs a step of the core, and carries out its commands."""
        if self.call.close:
            return
        todo = step(*given, self.now)
        for message in self.call.take_messages():
            self.messages.append(message)
            self.view.receive(message)
        for command in todo:
            self._carry_out(command)

    # The client

    def send(self, kind, **fields):
        self.do(self.call.on_client, json.dumps({"type": kind, **fields}).encode())

    def update(self, **session):
        self.send("session.update", session={"type": "realtime", **session})

    def write(self, text, role="user", **fields):
        part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        item = {"type": "message", "role": role, "content": [part]}
        item |= {"id": fields.pop("id")} if "id" in fields else {}
        self.send("conversation.item.create", item=item, **fields)

    def give_output(self, call_id, output='{"booked": true}', **fields):
        item = {"type": "function_call_output", "call_id": call_id, "output": output}
        self.send("conversation.item.create", item=item, **fields)
        self.send("response.create")

    def append(self, audio):
        if number := self.call.listening_session:
            event = {"type": "input_audio_buffer.append", "audio": base64.b64encode(audio).decode()}
            self.wires[number].receive(json.dumps(event))
            self.call.note_audio(audio)
        else:
            self.do(self.call.on_audio, audio)

    def say(self, words=None, seconds=0.6):
        if words:
            self.behaviour.script_transcripts(words)
        self.wait(seconds, speaks=True)

    def exchange(self, words, answer=None):
        """Has the caller say something, and waits for the whole answer."""
        if answer:
            self.behaviour.script(Answer(0.6, answer))
        self.say(words)
        self.wait(2)

    # Time and faults

    def wait(self, seconds, speaks=False):
        for _ in range(round(seconds / STEP_SECONDS)):
            if speaks or self.streams:
                self.append(self._frame(speaks))
            self.deliver()
            self.call_in_loop(asyncio.sleep(STEP_SECONDS))
            self.deliver()

    def wait_for(self, kind, seconds=10):
        seen = len(self.view.of(kind))
        for _ in range(round(seconds / STEP_SECONDS)):
            if len(self.view.of(kind)) > seen:
                return self.view.of(kind)[seen]
            self.wait(STEP_SECONDS)
        raise AssertionError(f"no {kind} came")

    def deliver(self):
        while ready := [w for w in self.wires.values() if w.on_the_way and not w.frozen]:
            wire = ready[0]
            event, seen = wire.on_the_way.popleft(), len(self.view.events)
            self.do(self.call.on_session, wire.number, event)
            if self._break_when and any(map(self._break_when, self.view.events[seen:])):
                self._break_when = None
                self.drop()
        if self.call.deadline and self.now >= self.call.deadline:
            self.do(self.call.on_timer)

    def drop(self):
        """Breaks the connection of the session in use, with whatever was on its way."""
        if self.call._model.session:
            self._end(self.session, Failure("connection_lost"))

    def begin_outage(self, seconds=0.0):
        """Drops the session, and lets the first provider open no other until `end_outage`."""
        self.refusing.add(0)
        self.drop()
        self.wait(seconds)

    def end_outage(self, seconds=6):
        self.refusing.clear()
        self.wait(seconds)

    def drop_after(self, kind, times=1):
        """Has the session break as soon as the client has had that many events of this type."""
        left = iter(range(times - 1, -1, -1))
        self._break_when = lambda event: event["type"].endswith(kind) and not next(left)

    def _end(self, wire, failure):
        wire.on_the_way.clear()
        self.do(self.call.on_session, wire.number, events.SessionEnded(failure, clean=False))

    def _frame(self, speaks):
        sound = HUM if speaks else self.background
        if (key := (sound, self.audio_format)) not in self._frames:
            self._frames[key] = ulaw.encode(ulaw.repeat(sound, STEP_SECONDS), self.audio_format)
        return self._frames[key]

    def _carry_out(self, command):
        match command:
            case commands.OpenSession(number, provider):
                wire = self.wires[number] = Wire(self, number, provider)
                if provider in self.refusing:
                    wire.on_the_way = deque([events.SessionEnded(Failure("http_503"), clean=False)])
            case commands.CloseSession(number):
                wire = self.wires[number]
                wire.close()
                wire.frozen = True
            case commands.Ping(number, sent_at):
                self.wires[number].on_the_way.append(events.Pong(sent_at))
            case _ if isinstance(command, Record):
                self.records.append(command)
            case _:
                assert not isinstance(command, commands.Configure)
                self.wires[command.session].receive(
                    protocol.encode(command, None, None, OUR_EVENT_ID)
                )
