"""Twilio's request signature."""

import base64
import hmac
from collections.abc import Mapping
from urllib.parse import urlsplit


def sign(
    auth_token: str, url: str, params: Mapping[str, str] | None = None, digest: str = "sha1"
) -> str:
    """Returns the `X-Twilio-Signature` of a request. A WebSocket upgrade has no form fields."""
    url = url.partition("#")[0]
    parts = urlsplit(url)
    if parts.scheme == "https" and parts.port:
        url = url.replace(parts.netloc, parts.netloc.rpartition(":")[0], 1)
    signed = url + "".join(name + value for name, value in sorted((params or {}).items()))
    return base64.b64encode(hmac.digest(auth_token.encode(), signed.encode(), digest)).decode()
