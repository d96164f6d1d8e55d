"""What every kind of destination shares."""

from dataclasses import dataclass
from typing import Any

TIMEOUT_SECONDS = 10

Body = dict[str, Any]  # a message, as the JSON webhook has it

_LINKS = {
    "acknowledge_url": "Acknowledge",
    "url": "Incident",
    "calls_url": "Calls",
    "runbook_url": "Runbook",
}


@dataclass(frozen=True, repr=False)
class Address:
    kind: str
    url: str
    key: str = ""
    user: str = ""
    sender: str = ""
    recipients: str = ""


class SendError(Exception):
    def __init__(
        self,
        reason: str,
        refused: bool = False,
        retry_after_seconds: float = 0,
        final: bool = False,
    ) -> None:
        super().__init__(reason)
        self.refused = refused  # the same message would be refused again
        self.retry_after_seconds = retry_after_seconds
        self.final = final  # The receiver has probably acted on it, so it is never sent again.


def headline(body: Body) -> str:
    """Such as "PAGE: Disconnect rate". It has no line break, so it can be a header."""
    label = {
        "firing": "PAGE" if body["tier"] == "oncall" else "Ops",
        "acknowledged": "Acknowledged",
        "resolved": "All clear" if body["reason"] == "recovered" else "Closed",
    }.get(body["state"], "Update")
    if body["reason"] == "test":
        label = "Test"
    return " ".join(f"{label}: {body.get('title', body['rule'])}".split())


def links(body: Body) -> dict[str, str]:
    return {label: body[key] for key, label in _LINKS.items() if body.get(key)}


def plain_text(body: Body) -> str:
    return "\n".join([body["summary"], "", *(f"{k}: {url}" for k, url in links(body).items())])
