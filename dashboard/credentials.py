"""Reads the API token or the login that a request carries."""

from django.conf import settings
from django.http import HttpRequest
from django.utils.crypto import constant_time_compare


def bearer(request: HttpRequest) -> str:
    """Returns the token in the Authorization header, or an empty string."""
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    return offered if scheme.lower() == "bearer" else ""


def has_api_token(request: HttpRequest) -> bool:
    token = settings.CONFIG.api_token
    return bool(token) and constant_time_compare(bearer(request), token)


def session_key(request: HttpRequest) -> str:
    """Returns the key in the login cookie, without the NULs that Postgres would refuse."""
    return request.COOKIES.get(settings.SESSION_COOKIE_NAME, "").replace("\0", "")
