"""Checks that each audience has a destination, and that each destination can be reached."""

import socket
from collections.abc import Iterator

from yarl import URL

from alerts.core.evaluator import Tier
from alerts.delivery.senders import email
from alerts.incidents import wording
from alerts.models import Destination
from steadyline.checks.result import Grade, Result

CONNECT_SECONDS = 5


def check() -> Iterator[Result]:
    """Checks the destinations without sending a message, which would page somebody."""
    in_use = Destination.in_use()
    for audience, grade in ((Tier.ONCALL, Grade.FAIL), (Tier.OPS, Grade.WARN)):
        if audience not in Destination.audiences_covered(in_use):
            found = f"{wording.tier_name(audience)} has none"
            yield Result(grade, "Destinations", found, "Add one under Settings → Destinations.")
    for each in in_use:
        subject, test = f"Destination {each}", "send it a test under Settings → Destinations."
        if each.error_at and not (each.sent_at and each.sent_at > each.error_at):
            yield Result(
                Grade.FAIL,
                subject,
                f"its last message failed: {each.error}",
                f"Fix it, and {test}",
            )
        elif each.kind != "apprise" and (fault := _connection_error(URL(each.address.url))):
            yield Result(
                Grade.FAIL, subject, fault, "Check its address, and this machine's firewall."
            )
        elif each.sent_at:
            yield Result(Grade.OK, subject, f"it last took a message on {each.sent_at:%Y-%m-%d}")
        else:
            yield Result(
                Grade.WARN, subject, "it has never been sent anything", f"To be sure, {test}"
            )


def _connection_error(url: URL) -> str:
    """Returns why a TCP connection to the URL's server fails, or an empty string."""
    try:
        socket.create_connection(
            (url.raw_host, url.port or email.PORTS[url.scheme]), CONNECT_SECONDS
        ).close()
    except (OSError, UnicodeError) as error:
        return f"its server cannot be reached ({type(error).__name__})"
    return ""
