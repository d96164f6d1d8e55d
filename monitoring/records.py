"""The records that a node keeps of itself. They follow the rules of `bridge.records`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bridge.records import Record


@dataclass(frozen=True, slots=True)
class NodeRecord:
    """A node's heartbeat. Each replaces the one before."""

    id: str
    as_of: float
    name: str
    started_at: float
    stopped_at: float | None
    heap_bytes: int
    records_dropped: int
    ready: bool = False
    bad_caller_messages: int = 0
    bad_model_messages: int = 0
    ready_at: float | None = None  # The latest time at which the node was ready.
    signed_at: float | None = None  # When a webhook last had a good signature.
    conditions: Sequence[dict[str, Any]] = ()  # Each is a `bridge.conditions.Condition`.
    call_ids: Sequence[str] | None = None  # Its calls in progress. None means unknown.
    load: float | None = None  # It is 1 with as many calls as the node can keep on time.


@dataclass(frozen=True, slots=True)
class SampleRecord:
    """One measurement of a node's memory, lag and load, taken at every fifth heartbeat."""

    id: str
    as_of: float
    node_id: str
    heap_bytes: int
    rss_bytes: int
    allocated_blocks: int
    loop_lag_seconds: float
    calls: int
    tasks: int = 0


AnyRecord = Record | NodeRecord | SampleRecord
