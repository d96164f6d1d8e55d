"""Has the model read a prompt aloud in an agent's voice."""

import asyncio
import difflib
import json
import unicodedata

from bridge.agents.wav import LONGEST_SPEECH_SECONDS
from bridge.call import events
from bridge.call.commands import Configure
from bridge.call.events import Failure
from bridge.call.profile import BYTES_PER_SECOND, Profile
from bridge.realtime import protocol
from bridge.realtime.provider import Provider
from bridge.realtime.socket import RealtimeSocket

RENDER_SECONDS = 30
ATTEMPTS = 3
# Not 1, because a transcript may spell a number or a Japanese word in another way.
LEAST_LIKENESS = 0.8


async def render(provider: Provider, profile: Profile, text: str) -> bytes:
    """Raises ValueError with words for the admin."""
    inbox: asyncio.Queue[events.SessionEvent] = asyncio.Queue()
    session = RealtimeSocket(provider, profile.model, inbox.put_nowait)
    try:
        async with asyncio.timeout(RENDER_SECONDS):
            await _until(inbox, events.SessionCreated)
            session.send(protocol.encode(Configure(0), profile, provider))
            if await _until(inbox, events.SessionConfigured) != [events.SessionConfigured()]:
                raise ValueError("The provider did not confirm μ-law audio.")
            return await _read_aloud(session, inbox, text)
    except TimeoutError:
        raise ValueError(f"The provider did not finish within {RENDER_SECONDS} s.") from None
    finally:
        session.close()
        await asyncio.wait([session.task])


async def _read_aloud(
    session: RealtimeSocket, inbox: asyncio.Queue[events.SessionEvent], text: str
) -> bytes:
    """A model may answer a sentence in place of reading it, so its transcript is checked."""
    instructions = f"Say exactly this, and nothing else: {json.dumps(text, ensure_ascii=False)}"
    said = ""
    for _ in range(ATTEMPTS):
        session.send(protocol.speak_aside(instructions))
        heard = await _until(inbox, events.ResponseDone)
        audio = b"".join(event.audio for event in heard if isinstance(event, events.AnswerAudio))
        said = " ".join(e.text for e in heard if isinstance(e, events.AnswerText) and e.whole)
        if len(audio) > LONGEST_SPEECH_SECONDS * BYTES_PER_SECOND:
            raise ValueError(f"It takes over {LONGEST_SPEECH_SECONDS} s to say. Shorten the text.")
        likeness = difflib.SequenceMatcher(None, _letters(text), _letters(said)).ratio()
        if audio and likeness >= LEAST_LIKENESS:
            return audio
    raise ValueError(f"The model would not say the text. It said: “{said[:200]}”")


async def _until(
    inbox: asyncio.Queue[events.SessionEvent], last: type
) -> list[events.SessionEvent]:
    heard: list[events.SessionEvent] = []
    while not (heard and isinstance(heard[-1], last)):
        match event := await inbox.get():
            case (
                events.SessionEnded(failure)
                | events.SessionError(failure)
                | events.ResponseDone(failure=Failure() as failure)
            ):
                raise ValueError(f"The provider failed: {failure.cause}. {failure.detail}".strip())
            case events.SignOfLife():
                pass
            case _:
                heard.append(event)
    return heard


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
