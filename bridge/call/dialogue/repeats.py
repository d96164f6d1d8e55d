"""Decides whether the caller meant a request that repeats an earlier one.

Book, cancel, book is meant. But a new session has only a record of the call, and may redo what the
old one did. So the closer a repeat follows a change of session, the more evidence it needs.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol

from bridge.records import ToolResult


class RecoveryStage(Enum):
    """How far the conversation has gone on since its session last changed."""

    JUST_SWITCHED = auto()
    CALLER_SPOKE = auto()  # though perhaps only to say "hello?"
    OVER = auto()  # the new session has answered, and the caller has replied


class Write(Protocol):
    result: ToolResult
    turn: int  # the caller's turn that it was asked for in


def is_intended(
    earlier: Write, since: Sequence[Write], recovery: RecoveryStage, confirmed: bool
) -> bool:
    """`earlier` is the request's last run, and `since` holds the other writes that followed it.

    A repeat is `confirmed` if it was held back before, and the caller has spoken since. Then a
    write of unknown result counts as a change too, or a cancellation that timed out would bar the
    booking for the rest of the call.
    """
    if recovery is RecoveryStage.JUST_SWITCHED:
        return False
    # A write of the same turn, such as a confirmation by SMS, went with it and did not undo it.
    later = [write for write in since if write.turn > earlier.turn]
    changes = since if recovery is RecoveryStage.OVER else later
    return (
        earlier.result is ToolResult.FAILED
        or any(write.result is ToolResult.DONE for write in changes)
        or (confirmed and any(write.result is ToolResult.UNKNOWN for write in later))
    )
