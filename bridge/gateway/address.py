"""Reads what a client asks for from its request: its key, agent, call id, model and caller.

The agent and the call id are in the path, because some clients drop or mangle a URL's query.
"""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qs, unquote

from bridge.gateway.keys import RefusedError
from bridge.twilio import parties

PREFIX = "/gateway/"
CALL_ID_CHARS = 128
MODEL = re.compile(r"[\w.:/-]{1,100}", re.ASCII)

# `openai`'s client adds /realtime to whatever it is given, so that may come twice.
_PATH = re.compile(r"/gateway(?:/([^/]+)(?:/([^/]+))?)??/v1(?:/realtime){0,2}/?")
_SHAPES = "/gateway/v1/realtime, /gateway/AGENT/v1/realtime or /gateway/AGENT/CALL_ID/v1/realtime"
_UNSUPPORTED = {
    "call_id": "The gateway cannot restore a SIP or WebRTC call that ?call_id= attaches to.",
    "intent": "The gateway carries conversations, and not the sessions that ?intent= opens.",
}


@dataclass(frozen=True)
class Address:
    """What a client's request asks for. A field that the request does not give is empty."""

    key: str = field(repr=False)
    agent_name: str
    call_id: str
    model: str
    caller: str
    knows_caller: bool  # `caller` could not be what another person's request gives
    # A digest of `Sec-WebSocket-Key`. It identifies a request that a proxy retries at another node.
    handshake: str


def is_for_gateway(path: str) -> bool:
    return f"{path}/".startswith(PREFIX)


def read(scope: dict[str, Any]) -> Address:
    """Returns the request's address, or raises `RefusedError`."""
    headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
    query = parse_qs(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    if not (path := _PATH.fullmatch(scope["path"])):
        raise RefusedError(404, "unknown_url", f"The path has to be {_SHAPES}.")
    for name in query.keys() & _UNSUPPORTED.keys():
        raise RefusedError(400, "unsupported_parameter", _UNSUPPORTED[name])
    if "realtime=v1" in headers.get(b"openai-beta", ""):
        words = (
            "The gateway speaks the generally available protocol. Remove the OpenAI-Beta header."
        )
        raise RefusedError(400, "beta_api_shape_disabled", words)
    agent_name, call_id = (unquote((part or "").encode("latin-1")) for part in path.groups())
    if len(call_id) > CALL_ID_CHARS or not call_id.isprintable():
        words = f"A call id has at most {CALL_ID_CHARS} characters, all of them printable."
        raise RefusedError(400, "invalid_call_id", words)
    # Pipecat appends "?model=…" as text, even to a URL that has one.
    model = query.get("model", [""])[-1].rpartition("?model=")[2]
    if model and not MODEL.fullmatch(model):
        raise RefusedError(400, "invalid_model", "The value of ?model= is not a model's name.")
    scheme, _, key = headers.get(b"authorization", "").partition(" ")
    key = key.strip() if scheme.lower() == "bearer" else headers.get(b"api-key", "")
    given = headers.get(b"steadyline-caller", "")
    caller = parties.clean(given)
    handshake = sha256(headers.get(b"sec-websocket-key", "").encode()).hexdigest()[:32]
    return Address(key, agent_name, call_id, model, caller, _is_one_party(given, caller), handshake)


def _is_one_party(given: str, stored: str) -> bool:
    """Returns False for a caller who is withheld, is a program's word for nothing, or would lose
    letters when stored."""
    party = parties.parse(stored.removeprefix("client:"))
    is_whole = stored == re.sub(r"[ ()]", "", unquote(given))
    return is_whole and not (party.withheld or party.name in ("none", "null", "undefined"))
