"""Any service that Apprise knows. It is imported late, because a node has to start quickly."""

import logging
from typing import Any

from alerts.senders.base import TIMEOUT_SECONDS, Address, Body, SendError, headline, plain_text


def check_url(url: str) -> None:
    if len(_load(url)) != 1:
        raise ValueError("Enter one URL that Apprise understands, such as tgram://TOKEN/CHAT.")


def send(address: Address, body: Body) -> None:
    kind = {"firing": "failure", "acknowledged": "info", "resolved": "success"}[body["state"]]
    # Told that it is plain text, Apprise escapes it for services that take HTML or Markdown.
    result = _load(address.url).notify(
        plain_text(body), headline(body), kind, body_format="text", timeout=TIMEOUT_SECONDS
    )
    if not result:
        reasons = [entry.message for entry in result.logs()]
        raise SendError(reasons[0] if reasons else "Apprise could not send it")


def _load(url: str) -> Any:
    import apprise

    # Its warnings can quote the URL. They reach the admin through the result, masked.
    logging.getLogger("apprise").propagate = False
    return apprise.Apprise(url)
