"""Our Twilio account, and whether a request really comes from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.http import QueryDict
from twilio.request_validator import RequestValidator

STREAM_PATH = "/twilio/stream"


@dataclass(frozen=True)
class Account:
    """Twilio signs the URL that it was given. Behind a proxy that is not the one that we receive,
    so it is rebuilt from the public origin and never from the request's headers."""

    public_url: str
    sid: str
    auth_token: str = field(repr=False)
    api_url: str

    @property
    def stream_url(self) -> str:
        return self.public_url.replace("http", "ws", 1) + STREAM_PATH

    def signed_webhook(self, scope: Mapping[str, Any], form: QueryDict) -> bool:
        query = scope["query_string"].decode("latin-1")
        url = self.public_url + scope["path"] + (f"?{query}" if query else "")
        return self._signed(scope, url, form)

    def signed_upgrade(self, scope: Mapping[str, Any]) -> bool:
        """Twilio sometimes signs a stream's URL with a slash added."""
        return any(self._signed(scope, self.stream_url + end, None) for end in ("", "/"))

    def _signed(self, scope: Mapping[str, Any], url: str, form: QueryDict | None) -> bool:
        signature = dict(scope["headers"]).get(b"x-twilio-signature", b"").decode("latin-1")
        validator = RequestValidator(self.auth_token)
        return bool(self.auth_token and validator.validate(url, form, signature))
