"""What a call reports about itself.

Each record is the whole state of one thing, with its own `id` and the time `as_of` which it was
true. Storing records twice, late or out of order therefore gives the same result. Every field
named `as_of` or `…_at` is in seconds since the epoch.

A call can move between nodes, and the node that it left may not know yet. So where a record has a
`stream`, the number of the latest one that its node had seen start, the higher number wins first.
"""

from dataclasses import dataclass
from enum import StrEnum


class Outcome(StrEnum):
    ACTIVE = "active"
    COMPLETED = "completed"
    TRANSFERRED = "transferred"
    ABANDONED = "abandoned"
    LOST = "lost"
    CALLER_GONE = "caller_gone"


class Activity(StrEnum):
    CONNECTING = "connecting"
    TALKING = "talking"
    RECOVERING = "recovering"
    ON_HOLD = "on_hold"
    RESETTING = "resetting"
    ENDING = "ending"
    ENDED = "ended"


class Leg(StrEnum):
    CALLER = "caller"
    MODEL = "model"


class Result(StrEnum):
    OPEN = "open"
    RECOVERED = "recovered"
    FAILED = "failed"
    ABANDONED = "abandoned"
    CALLER_GONE = "caller_gone"


class Speaker(StrEnum):
    CALLER = "caller"
    AGENT = "agent"
    KEYPAD = "keypad"


class MomentKind(StrEnum):
    """What a moment is. Its `detail` and `seconds` are as noted."""

    STREAM = "stream"  # started; the node's id
    HANDOVER = "handover"
    SESSION = "session"  # taken into use; the provider's number, and the time since it connected
    IGNORED = "ignored"  # an operator's order could not be carried out; which
    HOLD = "hold"  # music ended; its length
    PROMPT = "prompt"  # began to play; its kind
    REPLY = "reply"  # an answer began; the time since the caller's turn was seen to end
    TRANSFER = "transfer"  # ended; Twilio's DialCallStatus
    UNTRANSCRIBED = "untranscribed"  # a turn could not be transcribed; the provider's error code
    FILTERED = "filtered"  # the provider's content filter stopped an answer
    LONG_TURN = "long_turn"  # we ended a turn that the caller's sound never did; its length
    SILENCE = "silence"  # the model chose not to answer a turn


class ToolResult(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"  # the request went out, and it may or may not have taken effect
    REPEATED = "repeated"  # not sent, because the same request had been; it got that one's result


@dataclass(frozen=True, slots=True)
class CallRecord:
    id: str
    as_of: float
    node_id: str
    agent_name: str
    caller: str
    called: str
    started_at: float
    ended_at: float | None = None
    activity: Activity = Activity.CONNECTING
    outcome: Outcome = Outcome.ACTIVE
    cause: str = ""
    caller_turns: int = 0
    required_tool: str = ""
    missed_tool: bool = False
    input_tokens: int = 0
    cached_tokens: int = 0
    input_audio_tokens: int = 0
    output_tokens: int = 0
    output_audio_tokens: int = 0
    transcription_tokens: int = 0
    transcription_seconds: float = 0.0
    bad_messages: int = 0
    stream: int = 0


@dataclass(frozen=True, slots=True)
class OutageRecord:
    id: str
    as_of: float
    call_id: str
    leg: Leg
    cause: str
    detail: str
    started_at: float  # the last sign of life
    detected_at: float
    ended_at: float | None = None
    result: Result = Result.OPEN
    recovery_seconds: float | None = None
    stream: int = 0


@dataclass(frozen=True, slots=True)
class ResetRecord:
    id: str
    as_of: float
    call_id: str
    done: bool
    cause: str  # why it failed


@dataclass(frozen=True, slots=True)
class TurnRecord:
    id: str
    as_of: float
    call_id: str
    number: int
    speaker: Speaker
    text: str
    cut: bool
    started_at: float


@dataclass(frozen=True, slots=True)
class ToolRecord:
    """Arguments and results are left out: they hold whatever the caller said or keyed."""

    id: str
    as_of: float
    call_id: str
    name: str
    result: ToolResult
    detail: str
    started_at: float


@dataclass(frozen=True, slots=True)
class MomentRecord:
    id: str
    as_of: float
    call_id: str
    kind: MomentKind
    detail: str
    seconds: float | None


Record = CallRecord | OutageRecord | ResetRecord | TurnRecord | ToolRecord | MomentRecord
