"""Decodes and encodes the JSON messages of a Media Stream."""

from dataclasses import dataclass

import msgspec

from bridge.call.events import BadMessage, KeyPressed, MarkReturned, StreamStopped

_KEYS = frozenset("0123456789*#")


class _Audio(msgspec.Struct, gc=False):
    payload: bytes  # msgspec reads and writes bytes as base64.


class _Name(msgspec.Struct, gc=False):
    name: str


class _Frame(msgspec.Struct, tag_field="event", tag="media", gc=False):
    media: _Audio


class _Mark(msgspec.Struct, tag_field="event", tag="mark", gc=False):
    mark: _Name


# Nearly all messages are of these two kinds.
_decode_usual = msgspec.json.Decoder(_Frame | _Mark).decode
_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class Start:
    stream_sid: str
    call_sid: str
    token: str


# Bytes are the audio of one frame.
Message = bytes | Start | MarkReturned | KeyPressed | StreamStopped | BadMessage


def decode(text: bytes | str) -> Message | None:
    """Decodes one of Twilio's messages. Returns None for a kind that the bridge does not use."""
    try:
        try:
            usual: _Frame | _Mark = _decode_usual(text)
        except msgspec.ValidationError:
            return _message(msgspec.json.decode(text))
    except (ValueError, RecursionError):
        return BadMessage()
    return usual.media.payload if isinstance(usual, _Frame) else MarkReturned(usual.mark.name)


def _message(body: object) -> Message | None:
    match body:
        case {"event": "start", "start": {"streamSid": str(stream), "callSid": str(call), **rest}}:
            match rest:
                case {"customParameters": {"token": str(token)}}:
                    return Start(stream, call, token)
            return Start(stream, call, "")
        case {"event": "dtmf", "dtmf": {"digit": str(key)}} if key in _KEYS:
            return KeyPressed(key)
        case {"event": "stop"}:
            return StreamStopped()
        case {"event": str(kind)} if kind not in ("media", "mark", "start", "dtmf"):
            return None
    return BadMessage()


def media(stream_sid: str, audio: bytes) -> bytes:
    return _encode({"event": "media", "streamSid": stream_sid, "media": {"payload": audio}})


def mark(stream_sid: str, name: str) -> bytes:
    return _encode({"event": "mark", "streamSid": stream_sid, "mark": {"name": name}})


def clear(stream_sid: str) -> bytes:
    return _encode({"event": "clear", "streamSid": stream_sid})
