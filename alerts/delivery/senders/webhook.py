"""Sends a message's body as JSON, signed as the Standard Webhooks specification describes."""

import hmac
import secrets
import time
from base64 import b64decode, b64encode

import orjson

from alerts.delivery.senders import http
from alerts.delivery.senders.base import Address, Body

PREFIX = "whsec_"


def new_secret() -> str:
    return PREFIX + b64encode(secrets.token_bytes(32)).decode()


def secret_bytes(secret: str) -> bytes:
    """Returns the signing key: the base64 after `whsec_`, decoded, or else the secret itself."""
    if not secret.startswith(PREFIX):
        return secret.encode()
    try:
        return b64decode(secret.removeprefix(PREFIX), validate=True)
    except ValueError:
        raise ValueError(f"What follows {PREFIX} has to be base64.") from None


def send(address: Address, body: Body) -> None:
    content, now = orjson.dumps(body), int(time.time())
    headers = {"webhook-id": body["id"], "webhook-timestamp": str(now)}
    if address.key:
        signed = f"{body['id']}.{now}.".encode() + content
        digest = hmac.digest(secret_bytes(address.key), signed, "sha256")
        headers["webhook-signature"] = f"v1,{b64encode(digest).decode()}"
    http.post(address.url, content, headers)
