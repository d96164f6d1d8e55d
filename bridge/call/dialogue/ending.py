"""Holds the decision to end the call, from when it is made until the goodbye has been heard."""

from enum import Enum

from bridge import causes


class EndReason(Enum):
    """Why the call is to end. Each value is the cause that the call is recorded with."""

    END = causes.END_CALL
    TRANSFER = causes.TRANSFER_CALL
    SILENT = causes.CALLER_SILENT
    TOO_LONG = causes.CALL_TOO_LONG


class Ending:
    def __init__(self) -> None:
        self.reason: EndReason | None = None  # None while the call is to go on
        # The caller cannot cancel a final ending by speaking, or cut its announcement short.
        self.is_final = False

    def plan(self, reason: EndReason) -> None:
        self.reason, self.is_final = reason, reason in (EndReason.TRANSFER, EndReason.TOO_LONG)

    def cancel(self) -> None:
        self.reason, self.is_final = None, False

    def cancel_unless_final(self) -> bool:
        """Returns whether there was an ending, and it has been cancelled."""
        if self.reason is None or self.is_final:
            return False
        self.cancel()
        return True

    def save(self) -> str:
        return self.reason.value if self.reason else ""

    def restore(self, saved: str) -> None:
        """Restores a saved ending. A reason that only a newer release knows is ignored."""
        for reason in EndReason:
            if reason.value == saved:
                self.plan(reason)
