"""Decodes and encodes the JSON messages of a Media Stream."""

from base64 import b64encode
from binascii import a2b_base64
from dataclasses import dataclass

import orjson

from bridge.call.events import BadMessage, KeyPressed, MarkReturned, StreamStopped

_KEYS = frozenset("0123456789*#")


# One frame, as its base64 payload and its decoded audio. The payload is checked to be plain base64,
# so that it can be pasted into the provider's JSON.
Media = tuple[str, bytes]


@dataclass(frozen=True, slots=True)
class Start:
    stream_sid: str
    call_sid: str
    token: str


Message = Media | Start | MarkReturned | KeyPressed | StreamStopped | BadMessage


def decode(text: str) -> Message | None:
    """Decodes one of Twilio's messages. Returns None for a kind that the bridge does not use."""
    try:
        body = orjson.loads(text)
        if body["event"] != "media":
            return _message(body)
        payload = body["media"]["payload"]
        return payload, a2b_base64(payload, strict_mode=True)
    except (ValueError, TypeError, KeyError):
        return BadMessage()


def _message(body: object) -> Message | None:
    match body:
        case {"event": "mark", "mark": {"name": str(name)}}:
            return MarkReturned(name)
        case {"event": "start", "start": {"streamSid": str(stream), "callSid": str(call), **rest}}:
            match rest:
                case {"customParameters": {"token": str(token)}}:
                    return Start(stream, call, token)
            return Start(stream, call, "")
        case {"event": "dtmf", "dtmf": {"digit": str(key)}} if key in _KEYS:
            return KeyPressed(key)
        case {"event": "stop"}:
            return StreamStopped()
        case {"event": str(kind)} if kind not in ("mark", "start", "dtmf"):
            return None
    return BadMessage()


def media(stream_sid: str, audio: bytes) -> str:
    return _encode("media", stream_sid, media={"payload": b64encode(audio).decode()})


def mark(stream_sid: str, name: str) -> str:
    return _encode("mark", stream_sid, mark={"name": name})


def clear(stream_sid: str) -> str:
    return _encode("clear", stream_sid)


def _encode(event: str, stream_sid: str, **body: dict[str, str]) -> str:
    return orjson.dumps({"event": event, "streamSid": stream_sid, **body}).decode()
