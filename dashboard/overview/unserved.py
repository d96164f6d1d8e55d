"""Says why callers were not served, with a link to the calls that had each problem."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.urls import reverse

from monitoring.problems import Problem

_WORDS = {
    Problem.LOST: "Lost to a fault",
    Problem.ABANDONED: "Hung up in an outage",
    Problem.GAVE_UP: "Gave up waiting",
    Problem.TRANSFER_UNANSWERED: "Transfer not answered",
    Problem.TOOL_FAILED: "A tool failed",
}


class Reason(NamedTuple):
    words: str
    calls: int
    href: str


def reasons(calls: Mapping[Problem, float], filters: Mapping[str, Any]) -> list[Reason]:
    """Returns the problems that occurred, the commonest first. `filters` go into each link."""
    query = {name: value for name, value in filters.items() if value is not None}
    return [
        Reason(_WORDS[problem], int(count), reverse("calls", query={"problem": problem, **query}))
        for problem, count in sorted(calls.items(), key=lambda each: -each[1])
        if count
    ]
