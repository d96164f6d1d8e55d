"""Decides how large a request's body may be, from its path and its sender's login."""

from dataclasses import dataclass

from django.contrib.auth.models import User

from bridge.twilio.webhooks import BODY_LIMIT_BYTES
from common import asgi
from dashboard import credentials
from dashboard.live import logins

ANYBODY_BYTES = BODY_LIMIT_BYTES
SETTINGS_BYTES = 1024 * 1024
# This is more than a WAV file's 50 MB, so that the form itself can explain one that is a bit over.
UPLOAD_BYTES = 64 * 1024 * 1024

_UPLOAD_PERMISSIONS = ("bridge.add_agent", "bridge.change_agent")
_logins = logins.Logins()  # It checks any number of made-up cookies in one query.


@dataclass(frozen=True)
class Head:
    """A request's target and headers, which are known before its body arrives."""

    target: bytes
    headers: list[tuple[bytes, bytes]]  # with names in lower case

    @property
    def declared_bytes(self) -> int:
        """The Content-Length, or 0 if there is none. Both servers refuse a malformed length."""
        length = dict(self.headers).get(b"content-length", b"")
        return int(length) if length.isdigit() else 0

    @property
    def awaits_continue(self) -> bool:
        return dict(self.headers).get(b"expect", b"").lower() == b"100-continue"

    @property
    def largest_bytes(self) -> int:
        """The limit for a sender who has every permission."""
        has_files = dict(self.headers).get(b"content-type", b"").startswith(b"multipart/form-data")
        if has_files and self.target.startswith(b"/admin/bridge/agent/"):
            return UPLOAD_BYTES
        return SETTINGS_BYTES if self.target.startswith(b"/admin/") else ANYBODY_BYTES

    async def allowed_bytes(self) -> int:
        """Returns the limit for this sender, after looking up the login in Postgres."""
        cookies = [header for header in self.headers if header[0] == b"cookie"]
        request = asgi.request_of({"path": "/", "headers": cookies})
        if not await _logins.is_valid(key := credentials.session_key(request)):
            return ANYBODY_BYTES
        users_limit = await logins.look_up(lambda: _limit_of(logins.users([key]).get(key)))
        return min(self.largest_bytes, users_limit)


def _limit_of(user: User | None) -> int:
    if user is None:
        return ANYBODY_BYTES
    return UPLOAD_BYTES if any(map(user.has_perm, _UPLOAD_PERMISSIONS)) else SETTINGS_BYTES
