"""Defines the problems that keep an ended call from being served.

Each problem is a condition on the call's own row, so that lists and figures need no join.
`monitoring.ingest.assessment` copies the evidence there from the call's other records.
"""

from enum import StrEnum
from functools import reduce
from operator import or_

from django.db.models import Q

from bridge.records import TEST_CALL_PREFIX, Outcome


class Problem(StrEnum):
    """Why a caller was not served. docs/calls.md defines each value."""

    LOST = "lost"
    ABANDONED = "abandoned"
    GAVE_UP = "gave_up"
    TRANSFER_UNANSWERED = "transfer_unanswered"
    TOOL_FAILED = "tool_failed"


# The column of `Call` that shows each problem, and the value that it then has.
EVIDENCE: dict[Problem, tuple[str, object]] = {
    Problem.LOST: ("outcome", Outcome.LOST.value),
    Problem.ABANDONED: ("outcome", Outcome.ABANDONED.value),
    Problem.GAVE_UP: ("gave_up", True),
    Problem.TRANSFER_UNANSWERED: ("transfer_unanswered", True),
    Problem.TOOL_FAILED: ("tool_failed", True),
}

# These are filters on `Call`. No active call has a problem.
HAS = {problem: Q(evidence) for problem, evidence in EVIDENCE.items()}
UNSERVED = reduce(or_, HAS.values())
SERVED = Q(ended_at__isnull=False) & ~UNSERVED
# The calls that the served rate counts. Nobody knows whose fault a call that was cut off is.
COUNTS_IN_SERVED_RATE = ~Q(outcome=Outcome.CALLER_GONE)
NEEDS_RING_BACK = UNSERVED | Q(outcome=Outcome.CALLER_GONE.value)
REAL_CALL = ~Q(id__startswith=TEST_CALL_PREFIX)
