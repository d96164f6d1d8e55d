"""The token that lets one stream join one call.

The stream's URL never changes, so neither does Twilio's signature of it: anyone who saw it once
could open streams, and spend on the model, for ever. The token is what prevents that.
"""

from dataclasses import astuple

from django.core import signing

from bridge.call.profile import Identity

LIFE_SECONDS = 20
_SALT = "bridge.stream"


def issue(identity: Identity, stream_number: int) -> str:
    return signing.dumps([stream_number, *astuple(identity)], salt=_SALT)


def redeem(token: str, call_sid: str) -> tuple[Identity, int] | None:
    try:
        stream_number, *fields = signing.loads(token, salt=_SALT, max_age=LIFE_SECONDS)
    except signing.BadSignature:
        return None
    identity = Identity(*fields)
    return (identity, stream_number) if identity.sid == call_sid else None
