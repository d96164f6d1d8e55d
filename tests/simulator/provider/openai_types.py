"""Strict checks of Realtime events against the `openai` package's own types."""

import copy

from openai.types.realtime import RealtimeClientEvent, RealtimeServerEvent
from pydantic import TypeAdapter

_CLIENT = TypeAdapter(RealtimeClientEvent)
_SERVER = TypeAdapter(RealtimeServerEvent)


def assert_client_event(event):
    _CLIENT.validate_python(event, strict=True, extra="forbid")


def assert_server_event(event):
    """Allows only the fields that the real service sends and the types leave out."""
    event = copy.deepcopy(event)
    if event["type"] in ("session.created", "session.updated"):
        for undeclared in ("id", "object", "expires_at"):
            event["session"].pop(undeclared, None)
    if event["type"].endswith(".delta"):
        event.pop("obfuscation", None)
    for item in (event.get("item", {}), *event.get("response", {}).get("output", [])):
        item.pop("phase", None)
    _SERVER.validate_python(event, strict=True, extra="forbid")
