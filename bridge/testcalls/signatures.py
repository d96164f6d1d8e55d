"""Signs a test call's webhooks and its stream, and checks those signatures.

They are deliberately unlike Twilio's. A node of a release without test calls would take a request
with Twilio's signature for a real call, and let it book. That node refuses these requests, and does
not count them as Twilio's either, because they have neither Twilio's header nor the account's sid.

The key is made of the secret key and the auth token. So Twilio's token alone cannot place a test
call, and a test call cannot pass on a node that has no token with which to accept real calls.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core import signing

from bridge.twilio.account import Account

HEADER = "X-Steadyline-Test-Call"
LIFE_SECONDS = 60
# A node gives this reason, by which the caller tells it from a node of an older release.
REFUSAL = "the test call's signature does not match"
_SALT = "bridge.test_call"


def headers(account: Account, path: str, sid: str) -> dict[str, str]:
    """Returns the headers that let one test call make a request to one path."""
    signed = [account.public_url + path, sid]
    return {HEADER: signing.dumps(signed, key=_key(account.tokens[0]), salt=_SALT)}


def signed_sid(account: Account, scope: Mapping[str, Any]) -> str | None:
    """Returns the sid of the test call that has signed a request, or None if none has."""
    signature = dict(scope["headers"]).get(HEADER.lower().encode(), b"").decode("latin-1")
    for token in account.tokens if signature else ():
        with suppress(signing.BadSignature):
            url, sid = signing.loads(signature, key=_key(token), salt=_SALT, max_age=LIFE_SECONDS)
            return str(sid) if url == account.public_url + scope["path"] else None
    return None


def _key(auth_token: str) -> str:
    return f"{settings.SECRET_KEY}\n{auth_token}"
