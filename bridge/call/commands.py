"""What a call asks its shell to do. Records (see `records`) are commands too."""

from dataclasses import dataclass

from bridge.call.checkpoint import Checkpoint
from bridge.call.profile import ToolSpec
from bridge.records import Record

# The caller leg


@dataclass(frozen=True, slots=True)
class Play:
    audio: bytes
    mark: str


@dataclass(frozen=True, slots=True)
class Clear:
    pass


@dataclass(frozen=True, slots=True)
class Mark:
    name: str


@dataclass(frozen=True, slots=True)
class CloseStream:
    pass


@dataclass(frozen=True, slots=True)
class ReplaceStream:
    """Has Twilio start a new stream if this node still owns the call, and closes the old one."""


@dataclass(frozen=True, slots=True)
class HandStreamOver:
    """Closes the stream once the checkpoint has been committed."""


@dataclass(frozen=True, slots=True)
class AskTwilio:
    """Nothing has followed the stream's end. Finds out whether the call is over, or has moved."""


# The node


@dataclass(frozen=True, slots=True)
class Save:
    checkpoint: Checkpoint


@dataclass(frozen=True, slots=True)
class Release:
    """The call leaves this node, with nothing to tell Twilio."""


@dataclass(frozen=True, slots=True)
class Finish:
    """The call is over. Says what Twilio is to do with a caller who is still there."""

    transfer_to: str = ""
    caller_told: bool = True


# The model leg. Sessions are numbered within their call.


@dataclass(frozen=True, slots=True)
class OpenSession:
    session: int
    provider: int  # 0 is the first, and 1 the fallback


@dataclass(frozen=True, slots=True)
class CloseSession:
    session: int


@dataclass(frozen=True, slots=True)
class Ping:
    session: int
    sent_at: float


@dataclass(frozen=True, slots=True)
class Configure:
    session: int


@dataclass(frozen=True, slots=True)
class AppendAudio:
    session: int
    audio: bytes


@dataclass(frozen=True, slots=True)
class AddMessage:
    session: int
    role: str
    text: str


@dataclass(frozen=True, slots=True)
class CreateResponse:
    session: int
    words_only: bool = False  # it may call no tool


@dataclass(frozen=True, slots=True)
class CancelResponse:
    session: int
    response_id: str


@dataclass(frozen=True, slots=True)
class TruncateItem:
    session: int
    item_id: str
    played_ms: int


@dataclass(frozen=True, slots=True)
class DeleteItem:
    session: int
    item_id: str


@dataclass(frozen=True, slots=True)
class ToolOutput:
    session: int
    call_id: str
    output: str


@dataclass(frozen=True, slots=True)
class Summarise:
    session: int
    request: int
    instructions: str
    record: str | None  # without one, the session reads its own conversation


# Tools


@dataclass(frozen=True, slots=True)
class RunTool:
    """The shell answers each with one `ToolFinished`, however the request goes."""

    run: int
    tool: ToolSpec
    arguments: str
    idempotency_key: str


ClientEvent = (
    Configure
    | AppendAudio
    | AddMessage
    | CreateResponse
    | CancelResponse
    | TruncateItem
    | DeleteItem
    | ToolOutput
    | Summarise
)
ToStream = Play | Clear | Mark | CloseStream
ToSession = OpenSession | CloseSession | Ping | ClientEvent
ToNode = RunTool | Save | ReplaceStream | HandStreamOver | AskTwilio | Finish | Release
Command = ToStream | ToSession | ToNode | Record
