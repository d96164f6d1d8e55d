from monitoring.models.records import (
    LAST_FOUR,
    NODE_LIVE_FOR,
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
from monitoring.models.upkeep import Erasure, Period, Routine, StalePeriod, Total

__all__ = [
    "LAST_FOUR",
    "NODE_LIVE_FOR",
    "Call",
    "Erasure",
    "Moment",
    "Node",
    "Outage",
    "Period",
    "Recorded",
    "Reset",
    "Routine",
    "Sample",
    "StalePeriod",
    "ToolRun",
    "Total",
    "Turn",
]
