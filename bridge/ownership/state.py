"""What nodes share about a call, as plain values."""

from dataclasses import dataclass

from bridge.call.checkpoint import Checkpoint
from bridge.call.commands import Finish
from bridge.call.events import Order
from bridge.call.profile import Profile

# A rescuer's claim lasts this long. Meanwhile no other node may rescue the call, and its owner may
# send no tool request that has side effects.
CLAIM_SECONDS = 8.0


@dataclass(frozen=True)
class SharedState:
    """One call's row in Postgres. A state without a checkpoint says that the call has ended."""

    sid: str
    stream: int
    seen_at: float  # When the owner last wrote the row or renewed its lease.
    checkpoint: Checkpoint | None = None
    finish: Finish | None = None  # Set when the call must not be resumed.
    profile: Profile | None = None  # The agent's settings when the call began.
    # A read fills in these two, and a write ignores them.
    node_id: str = ""
    claimed: bool = False  # A rescuer's claim is in force.


@dataclass(frozen=True)
class CallUpdate:
    """What a webhook, Postgres or another node has reported about a call."""

    sid: str
    stream: int = 0  # The latest stream that has started, on any node.
    hung_up: bool = False
    failed_stream: int = 0  # The latest stream on which Twilio has reported an error.
    erased: bool = False
    order: Order | None = None
