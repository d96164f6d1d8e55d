"""Only the package that owns a table touches it. The others call that package's functions."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
PACKAGES = ("alerts", "bridge", "common", "dashboard", "monitoring", "steadyline")


def folders_that_mention(pattern):
    sources = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    return {
        path.parent.relative_to(ROOT).as_posix()
        for path in sources
        if path.parent.name != "migrations" and re.search(pattern, path.read_text())
    }


def test_only_ownership_touches_the_shared_state_and_the_orders():
    tables = r"\b(CallState|CallOrder|bridge_callstate|bridge_callorder)\b"
    assert folders_that_mention(tables) == {"bridge/models", "bridge/ownership"}
