"""Sends to a Slack incoming webhook."""

from html import escape

import orjson

from alerts.delivery.senders import http
from alerts.delivery.senders.base import Address, Body, headline, links, sentences


def send(address: Address, body: Body) -> None:
    title, summary = _escape(headline(body)), _escape(sentences(body))
    linked = " · ".join(
        f"<{_escape(url).replace('|', '%7C')}|{label}>" for label, url in links(body).items()
    )
    message = {
        "text": f"{title}. {summary}",  # what a phone's notification shows
        # In plain text, an agent called *Sales* or @here is neither bold nor a mention.
        "blocks": [
            {"type": "header", "text": {"type": "plain_text", "text": title[:150]}},
            {
                "type": "section",
                "text": {"type": "plain_text", "text": summary[:3000], "emoji": False},
            },
            {"type": "section", "text": {"type": "mrkdwn", "text": linked, "verbatim": True}},
        ],
        "unfurl_links": False,
    }
    http.post(address.url, orjson.dumps(message), quote_reason=True)


def _escape(text: str) -> str:
    return escape(text, quote=False)
