"""Opens a session as a call would, only to learn whether it can be done."""

import asyncio
import time
from dataclasses import dataclass

from bridge.call import events
from bridge.call.commands import Configure
from bridge.call.events import Failure
from bridge.call.model_leg import CONFIGURE_SECONDS, CONNECT_SECONDS
from bridge.call.profile import Profile
from bridge.realtime import protocol
from bridge.realtime.provider import Provider
from bridge.realtime.session import Session


@dataclass(frozen=True)
class Trial:
    failure: Failure | None
    pong_seconds: float | None = None


async def trial(provider: Provider, profile: Profile, ping_seconds: float = 0.0) -> Trial:
    """Once the session is configured, it waits up to `ping_seconds` for the answer to a ping."""
    heard: asyncio.Queue[events.SessionEvent] = asyncio.Queue()
    session = Session(provider, profile.model, heard.put_nowait)
    if_silent: Failure | None = Failure("connect_timeout")
    clock = asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(CONNECT_SECONDS) as deadline:
            while True:
                event = await heard.get()
                if failure := events.fatal_to_session(event) or events.refusal(event):
                    return Trial(failure)
                match event:
                    case events.SessionCreated():
                        if_silent = Failure("configuration_timeout")
                        deadline.reschedule(clock() + CONFIGURE_SECONDS)
                        session.send(protocol.encode(Configure(0), profile, provider))
                    case events.SessionConfigured():
                        if_silent = None
                        deadline.reschedule(clock() + ping_seconds)
                        session.ping(time.monotonic())
                    case events.Pong(sent_at):
                        return Trial(None, time.monotonic() - sent_at)
    except TimeoutError:
        return Trial(if_silent)
    finally:
        session.close()
        await asyncio.wait([session.task])
