"""Monitoring's tables: those that hold records, and those derived from them."""

from monitoring.models.records import (
    CALLER_KEY,
    REACHED_SERVICE,
    UNANSWERED_TRANSFER,
    Call,
    Moment,
    Node,
    Outage,
    Recorded,
    Reset,
    Sample,
    ToolRun,
    Turn,
)
from monitoring.models.settings import Objective, Price
from monitoring.models.upkeep import (
    Block,
    Erasure,
    Period,
    Routine,
    StalePeriod,
    Total,
    WatchedNumber,
)

__all__ = [
    "CALLER_KEY",
    "REACHED_SERVICE",
    "UNANSWERED_TRANSFER",
    "Block",
    "Call",
    "Erasure",
    "Moment",
    "Node",
    "Objective",
    "Outage",
    "Period",
    "Price",
    "Recorded",
    "Reset",
    "Routine",
    "Sample",
    "StalePeriod",
    "ToolRun",
    "Total",
    "Turn",
    "WatchedNumber",
]
