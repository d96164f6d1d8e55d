"""Sends plain-text mail through an SMTP server of the admin's choice."""

import smtplib
from email.utils import getaddresses
from hashlib import sha256

from django.core.exceptions import ValidationError
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.core.validators import validate_email
from yarl import URL

from alerts.delivery.senders.base import (
    TIMEOUT_SECONDS,
    Address,
    Body,
    SendError,
    headline,
    plain_text,
)

PLAIN = "smtp+plain"
PORTS = {"smtp": 587, "smtps": 465, PLAIN: 25}


def check_url(text: str) -> None:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in PORTS or not url.host or url.user or url.path_qs not in ("", "/"):
        raise ValueError("Enter only the server, such as smtp://mail.example.com:587.")


def addresses(text: str) -> list[str]:
    """Returns the addresses in a pasted list, which may have names, commas and semicolons."""
    found = [address for _, address in getaddresses([text.replace(";", ",").strip(", ")])]
    try:
        for address in found or [""]:
            validate_email(address)
    except ValidationError:
        raise ValueError("Enter e-mail addresses, with a comma between each two.") from None
    return found


def send(address: Address, body: Body) -> None:
    url, sender = URL(address.url), addresses(address.sender)[0]
    server = EmailBackend(
        host=url.host,
        port=url.port or PORTS[url.scheme],
        username=address.user,
        password=address.key,
        use_tls=url.scheme == "smtp",
        use_ssl=url.scheme == "smtps",
        timeout=TIMEOUT_SECONDS,
    )
    domain = sender.rpartition("@")[2].encode("idna").decode()
    thread = sha256(f"{body['dedup_key']}/{body['incident']}".encode()).hexdigest()[:32]
    mail = EmailMessage(
        subject=f"[Steadyline] {headline(body)}",
        body=plain_text(body),
        from_email=f"Steadyline <{sender}>",
        to=addresses(address.recipients),
        connection=server,
        # The id is the same on every retry, so that a mailbox can deduplicate.
        headers={
            "Message-ID": f"<{body['id']}@{domain}>",
            "References": f"<{thread}@{domain}>",
            "Auto-Submitted": "auto-generated",
        },
    )
    try:
        mail.send()
    except smtplib.SMTPRecipientsRefused as error:
        code = min(code for code, _ in error.recipients.values())
        raise SendError(f"the server refused every recipient ({code})", code >= 500) from None
    except smtplib.SMTPResponseException as error:
        words = error.smtp_error
        reason = words.decode(errors="replace") if isinstance(words, bytes) else words
        code = error.smtp_code
        raise SendError(f"the server answered {code}: {reason}", code >= 500) from None
    except smtplib.SMTPNotSupportedError as error:
        raise SendError(str(error), refused=True) from None
    except OSError as error:
        raise SendError(f"the connection failed ({type(error).__name__})") from None
