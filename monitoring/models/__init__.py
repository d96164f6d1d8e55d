"""Monitoring's tables: those that hold records, and those derived from them."""

from monitoring.models.carrier import CarrierCheck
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
from monitoring.models.ring_back import RingBackMark
from monitoring.models.testcalls import TestCall
from monitoring.models.upkeep import Erasure, Period, Routine, StalePeriod, Total, WatchedNumber

__all__ = [
    "CALLER_KEY",
    "REACHED_SERVICE",
    "UNANSWERED_TRANSFER",
    "Call",
    "CarrierCheck",
    "Erasure",
    "Moment",
    "Node",
    "Outage",
    "Period",
    "Recorded",
    "Reset",
    "RingBackMark",
    "Routine",
    "Sample",
    "StalePeriod",
    "TestCall",
    "ToolRun",
    "Total",
    "Turn",
    "WatchedNumber",
]
