"""Translates between the call's commands and events, and Realtime's JSON."""

from base64 import b64decode, b64encode
from typing import Any, assert_never

import orjson

from bridge.call import commands, events
from bridge.call.profile import Profile
from bridge.realtime import errors

_ULAW = {"type": "audio/pcmu"}
_WAYS = ("input", "output")
# These take a list of languages. Every other transcription model takes one, and refuses a list.
_MULTILINGUAL_TRANSCRIBERS = ("gpt-transcribe", "gpt-live-transcribe")


def append(audio_base64: str) -> str:
    return f'{{"type":"input_audio_buffer.append","audio":"{audio_base64}"}}'


def encode(command: commands.ClientEvent, profile: Profile) -> str:
    event: dict[str, Any]
    match command:
        case commands.AppendAudio(_, audio):
            return append(b64encode(audio).decode())
        case commands.Configure():
            event = {"type": "session.update", "session": _session(profile)}
        case commands.AddMessage(_, role, text):
            content = [{"type": "input_text", "text": text}]
            item = {"type": "message", "role": role, "content": content}
            event = {"type": "conversation.item.create", "item": item}
        case commands.CreateResponse():
            event = {"type": "response.create"}
        case commands.CancelResponse(_, response_id):
            event = {"type": "response.cancel", "response_id": response_id}
        case commands.TruncateItem(_, item_id, played_ms):
            event = {
                "type": "conversation.item.truncate",
                "item_id": item_id,
                "content_index": 0,
                "audio_end_ms": played_ms,
            }
        case commands.DeleteItem(_, item_id):
            event = {"type": "conversation.item.delete", "item_id": item_id}
        case _:
            assert_never(command)
    return orjson.dumps(event).decode()


def decode(text: str) -> events.SessionEvent:
    """Lenient, because the provider adds events and fields without notice. Raises ValueError for
    what is not JSON or not base64."""
    event = orjson.loads(text)
    match event:
        case {"type": str(kind)} if kind.startswith("response."):
            return _response_event(event)
        case {"type": "session.created"}:
            expires_at = _find(event, "session", "expires_at")
            return events.SessionCreated(
                expires_at if isinstance(expires_at, int | float) else None
            )
        case {"type": "session.updated"}:
            formats = [_find(event, "session", "audio", way, "format", "type") for way in _WAYS]
            return events.SessionConfigured(all(name == _ULAW["type"] for name in formats))
        case {"type": "input_audio_buffer.speech_started"}:
            return events.SpeechStarted(_text(event, "item_id"), _ms(event, "audio_start_ms"))
        case {"type": "input_audio_buffer.speech_stopped"}:
            return events.SpeechStopped(_ms(event, "audio_end_ms"))
        case {"type": "input_audio_buffer.committed"}:
            return events.SpeechCommitted(_text(event, "item_id"))
        case {"type": "conversation.item.input_audio_transcription.completed"}:
            return events.SpeechTranscribed(_text(event, "item_id"), _text(event, "transcript"))
        case {"type": "error"}:
            ours = _text(event, "error", "type") == "invalid_request_error"
            return events.SessionError(_failure(event.get("error")), ours)
    return events.SignOfLife()


def _response_event(event: dict[str, Any]) -> events.SessionEvent:
    response_id, item_id = _text(event, "response_id"), _text(event, "item_id")
    match event["type"]:
        case "response.output_audio.delta":
            return events.AnswerAudio(response_id, item_id, b64decode(_text(event, "delta")))
        case "response.output_audio_transcript.delta":
            return events.AnswerText(response_id, item_id, _text(event, "delta"), whole=False)
        case "response.output_audio_transcript.done":
            return events.AnswerText(response_id, item_id, _text(event, "transcript"), whole=True)
        case "response.created":
            return events.ResponseStarted(_text(event, "response", "id"))
        case "response.done":
            failed = _text(event, "response", "status") == "failed"
            failure = _failure(_find(event, "response", "status_details", "error"))
            return events.ResponseDone(_text(event, "response", "id"), failure if failed else None)
    return events.SignOfLife()


def _session(profile: Profile) -> dict[str, Any]:
    transcription: dict[str, Any] = {"model": profile.transcription_model}
    if profile.transcription_model.startswith(_MULTILINGUAL_TRANSCRIBERS):
        transcription["languages"] = [profile.language]
    else:
        transcription["language"] = profile.language
    return {
        "type": "realtime",
        "instructions": profile.instructions,
        "output_modalities": ["audio"],
        "audio": {
            "input": {
                "format": _ULAW,
                "noise_reduction": {"type": "near_field"},
                "transcription": transcription,
                # Spelled out, because the live defaults have differed from the documented ones.
                "turn_detection": {
                    "type": "server_vad",
                    "threshold": 0.5,
                    "prefix_padding_ms": 300,
                    "silence_duration_ms": 500,
                    "create_response": True,
                    "interrupt_response": True,
                },
            },
            "output": {"format": _ULAW, "voice": profile.voice},
        },
    }


def _failure(error: object) -> events.Failure:
    return errors.from_error(_text(error, "code"), _text(error, "type"), _text(error, "message"))


def _find(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: object, *path: str) -> str:
    found = _find(value, *path)
    return found if isinstance(found, str) else ""


def _ms(value: object, key: str) -> int:
    found = _find(value, key)
    return found if isinstance(found, int) else 0
