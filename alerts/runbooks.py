"""Renders the runbooks. They are sections of docs/alerts.md, which is packaged as manual.md."""

import re
from functools import cache
from importlib.resources import files

import markdown


@cache
def html(key: str) -> str | None:
    """Returns the runbook of the rule with this key, or None if the manual has none."""
    manual = files("alerts").joinpath("manual.md").read_text(encoding="utf-8")
    section = re.search(
        rf"^### `{re.escape(key)}`\n(.*?)(?=^#|\Z)", manual, re.MULTILINE | re.DOTALL
    )
    return markdown.markdown(section[1]) if section else None
