"""Opens a session as a call would, only to learn whether it can be done."""

import asyncio
import time
from dataclasses import dataclass

from bridge import causes
from bridge.call import events
from bridge.call.commands import AppendAudio, Configure
from bridge.call.events import Failure
from bridge.call.model.leg import CONFIGURE_SECONDS, CONNECT_SECONDS
from bridge.call.profile import BYTES_PER_SECOND, Profile
from bridge.realtime import protocol
from bridge.realtime.provider import Provider
from bridge.realtime.socket import RealtimeSocket

PROBE_SECONDS = 15.0
# Enough to end a turn under any setting of voice detection.
_PAUSE = b"\xff" * 9 * BYTES_PER_SECOND


@dataclass
class Probe:
    failure: Failure | None
    # What became of the speech, if it was given any
    pong_seconds: float | None = None
    heard: bool = False
    transcript: str | None = None
    transcription_error: str = ""

    @property
    def is_complete(self) -> bool:
        written = self.transcript is not None or self.transcription_error
        return bool(written) and self.pong_seconds is not None


async def trial(provider: Provider, profile: Profile, speech: bytes = b"") -> Probe:
    """With `speech`, the configured session is also pinged and spoken to. A provider may accept a
    transcription model that it then fails to run, and only a real turn shows that."""
    inbox: asyncio.Queue[events.SessionEvent] = asyncio.Queue()
    session = RealtimeSocket(provider, profile.model, inbox.put_nowait)
    found = Probe(Failure(causes.CONNECT_TIMEOUT))  # its failure is what silence would mean by now
    clock = asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(CONNECT_SECONDS) as deadline:
            while not found.is_complete:
                event = await inbox.get()
                refusal = found.failure and events.refusal(event)
                if failure := events.fatal_to_session(event) or refusal:
                    return Probe(failure)
                match event:
                    case events.SessionCreated():
                        found.failure = Failure(causes.CONFIGURATION_TIMEOUT)
                        deadline.reschedule(clock() + CONFIGURE_SECONDS)
                        session.send(protocol.encode(Configure(0), profile, provider))
                    case events.SessionConfigured() if not speech:
                        return Probe(None)
                    case events.SessionConfigured():
                        found.failure = None
                        deadline.reschedule(clock() + PROBE_SECONDS)
                        session.ping(time.monotonic())
                        turn = AppendAudio(0, speech + _PAUSE)
                        session.send(protocol.encode(turn, profile, provider))
                    case events.Pong(sent_at):
                        found.pong_seconds = time.monotonic() - sent_at
                    case events.SpeechStarted():
                        found.heard = True
                    case events.SpeechTranscribed(_, text):
                        found.transcript = text
                    case events.TranscriptionFailed(_, code):
                        found.transcription_error = code
    except TimeoutError:
        pass
    finally:
        session.close()
        await asyncio.wait([session.task])
    return found
