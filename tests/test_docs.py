"""The manual's links and file names lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_file_that_the_architecture_names_exists():
    named = []
    for line in (ROOT / "docs/architecture.md").read_text().splitlines():
        folder = "".join(re.findall(r"In `([\w/]+/)`:", line))
        for path in re.findall(r"`(\w[\w/]*(?:/|\.py|\.js|\.md))`", line):
            named.append(path if "/" in path else folder + path)
    assert len(named) > 100
    assert [path for path in named if not (ROOT / path).exists()] == []
