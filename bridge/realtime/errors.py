"""Classifies the provider's errors: each becomes a `Failure`, with a cause and a remedy."""

import re

from bridge import causes
from bridge.call.events import Failure, Remedy

# The provider has several names for some errors. Each name maps to the cause that is recorded.
_SYNONYMS = {
    "rate_limit_exceeded": causes.RATE_LIMITED,
    "inference_rate_limit_exceeded": causes.RATE_LIMITED,
    "rate_limit_error": causes.RATE_LIMITED,
    "content_policy_violation": causes.CONTENT_FILTER,
}
_REMEDIES = dict.fromkeys(causes.FATAL_ERRORS, Remedy.GIVE_UP) | {
    causes.RATE_LIMITED: Remedy.WAIT,
    causes.SESSION_EXPIRED: Remedy.RECONNECT,
    "conversation_already_has_active_response": Remedy.ASK_AGAIN,
}
_DETAIL_LIMIT_CHARS = 300
# An error about an API key quotes part of the key, which must not be stored.
_KEY = re.compile(r"sk-\S+|\S*\*{3,}\S*|(?<=API key provided: )\S+")
# A rate limit gives its wait only in its message: "try again in 20ms", "8.632s" or "1m26.4s".
_WAIT = re.compile(r"again in ((?:\d+(?:\.\d+)?(?:ms|h|m|s))+)")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def from_error(code: str, kind: str, message: str) -> Failure:
    """Classifies an error event. Most errors leave the session usable.

    The provider has moved names between `code` and `type` before, so both are matched.
    """
    code, kind = _SYNONYMS.get(code, code), _SYNONYMS.get(kind, kind)
    name = next((name for name in (code, kind) if name in _REMEDIES), code or kind or "error")
    detail = _KEY.sub("[key]", message)[:_DETAIL_LIMIT_CHARS]
    return Failure(name[:64], detail, _REMEDIES.get(name, Remedy.NONE), _wait_seconds(detail))


def from_incomplete(reason: str) -> Failure:
    """Classifies a response that ended with the status `incomplete`."""
    return (
        Failure(causes.CONTENT_FILTER)
        if reason == causes.CONTENT_FILTER
        else Failure(causes.INCOMPLETE, reason)
    )


def from_close(code: int, reason: str) -> Failure:
    """Classifies a WebSocket close. The provider writes its reason as `<type>.<code>`."""
    kind, _, name = reason.partition(".")
    named = from_error(name, kind, reason)
    if named.remedy is Remedy.GIVE_UP:
        return named
    return _ended(causes.closed_with(code), named.detail)


def from_handshake(status: int) -> Failure:
    """Classifies an HTTP status with which the provider refused the WebSocket upgrade."""
    return _ended(causes.http(status))


def _ended(cause: str, detail: str = "") -> Failure:
    remedy = Remedy.GIVE_UP if causes.meaning(cause).fatal else Remedy.RECONNECT
    return Failure(cause, detail, remedy)


def _wait_seconds(message: str) -> float:
    wait = _WAIT.search(message)
    parts = re.findall(r"([\d.]+)([a-z]+)", wait[1]) if wait else []
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
