"""Any service that Apprise knows. It is imported late, because a node has to start quickly."""

import logging
import re
from typing import Any

from alerts.delivery.senders.base import (
    TIMEOUT_SECONDS,
    Address,
    Body,
    SendError,
    headline,
    plain_text,
)


def check_url(url: str) -> None:
    if len(_load(url)) != 1:
        raise ValueError("Enter one URL that Apprise understands, such as tgram://TOKEN/CHAT.")


def send(address: Address, body: Body) -> None:
    kind = {"firing": "failure", "resolved": "success"}.get(body["state"], "info")
    # Told that it is plain text, Apprise escapes it for services that take HTML or Markdown.
    result = _load(address.url).notify(
        plain_text(body), headline(body), kind, body_format="text", timeout=TIMEOUT_SECONDS
    )
    if not result:
        reasons = [entry.message for entry in result.logs()]
        reason = reasons[0] if reasons else "Apprise could not send it"
        # Apprise gives the status only in these words.
        if redirect := re.search(r"error=(30\d)\b", reason):
            advice = "Enter the final URL, or add redirect=yes to have Apprise follow it"
            reason = f"the service redirected with HTTP {redirect[1]}. {advice}"
            raise SendError(reason, refused=True, final=redirect[1] in ("302", "303"))
        raise SendError(reason)


def _load(url: str) -> Any:
    import apprise

    # Its warnings can quote the URL. They reach the admin through the result, masked.
    logging.getLogger("apprise").propagate = False
    # It would follow a redirect with the URL's secret headers, and take a login page for success.
    return apprise.Apprise(url, asset=apprise.AppriseAsset(http_redirects=False))
