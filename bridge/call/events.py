"""What can happen to a call."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from bridge import causes
from bridge.records import ToolResult


class Remedy(Enum):
    NONE = auto()  # the session is still good
    ASK_AGAIN = auto()  # our request for a response was dropped
    WAIT = auto()  # a rate limit: the session is still good, and no other would do better
    RECONNECT = auto()
    GIVE_UP = auto()  # a new session would fail in the same way


@dataclass(frozen=True, slots=True)
class Failure:
    cause: str
    detail: str = ""
    remedy: Remedy = Remedy.RECONNECT
    retry_after_seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Usage:
    """Cached and audio tokens are part of the input and output, not on top of them."""

    input_tokens: int = 0
    cached_tokens: int = 0
    input_audio_tokens: int = 0
    output_tokens: int = 0
    output_audio_tokens: int = 0
    transcription_tokens: int = 0
    transcription_seconds: float = 0.0


# The caller leg, the node and the tools


@dataclass(frozen=True, slots=True)
class StreamStarted:
    number: int  # each stream of a call has a higher one than the last, on whichever node


@dataclass(frozen=True, slots=True)
class StreamClosed:
    """The socket ended. The call may or may not be over."""


@dataclass(frozen=True, slots=True)
class StreamStopped:
    """Twilio sent `stop`, which it does when either the stream or the call ends."""


@dataclass(frozen=True, slots=True)
class StreamFailed:
    """Twilio reported `stream-error`."""

    number: int


@dataclass(frozen=True, slots=True)
class ResumeAsked:
    """Twilio has asked for a new stream, and has been offered one."""


@dataclass(frozen=True, slots=True)
class StillThere:
    """Twilio says that the phone call is up, but it could not be given a new stream."""


@dataclass(frozen=True, slots=True)
class HungUp:
    """Twilio says that the phone call is over."""


@dataclass(frozen=True, slots=True)
class BadMessage:
    """From either leg: malformed, binary or out of order."""


@dataclass(frozen=True, slots=True)
class HandOver:
    """The node is leaving, and another is ready to take the call."""


@dataclass(frozen=True, slots=True)
class Superseded:
    """A newer stream of this call has started on another node."""


@dataclass(frozen=True, slots=True)
class MarkReturned:
    name: str


@dataclass(frozen=True, slots=True)
class Dismissed:
    """The node cannot carry this call any further."""

    cause: str
    stream: int | None = None  # the number of the stream that Twilio asked for, and does not get


@dataclass(frozen=True, slots=True)
class NodeStopping:
    """No more evidence will be heard."""


class Order(StrEnum):
    """An operator's."""

    RESET = "reset"
    TRANSFER = "transfer"
    END = "end"


@dataclass(frozen=True, slots=True)
class KeyPressed:
    key: str


@dataclass(frozen=True, slots=True)
class ToolFinished:
    run: int
    result: ToolResult
    output: str  # for the model
    detail: str = ""  # for the record
    sent: bool = True


CallEvent = (
    StreamStarted
    | StreamClosed
    | StreamStopped
    | StreamFailed
    | ResumeAsked
    | StillThere
    | BadMessage
    | HandOver
    | Superseded
    | NodeStopping
    | HungUp
    | MarkReturned
    | Dismissed
    | KeyPressed
    | Order
    | ToolFinished
)


# The model leg


@dataclass(frozen=True, slots=True)
class SessionCreated:
    expires_at: float | None = None
    spare: bool = False  # it was opened in advance, and may have died since


@dataclass(frozen=True, slots=True)
class SessionConfigured:
    ulaw_both_ways: bool = True


@dataclass(frozen=True, slots=True)
class SessionEnded:
    failure: Failure
    clean: bool  # a close frame arrived, which is itself a sign of life


@dataclass(frozen=True, slots=True)
class SessionError:
    failure: Failure
    our_request: bool = False  # the provider found fault with something that we sent


@dataclass(frozen=True, slots=True)
class Pong:
    ping_sent_at: float


@dataclass(frozen=True, slots=True)
class SignOfLife:
    """A frame that means nothing else to the call."""


@dataclass(frozen=True, slots=True)
class SpeechStarted:
    item_id: str
    audio_start_ms: int


@dataclass(frozen=True, slots=True)
class SpeechStopped:
    audio_end_ms: int


@dataclass(frozen=True, slots=True)
class SpeechCommitted:
    item_id: str


@dataclass(frozen=True, slots=True)
class SpeechTranscribed:
    item_id: str
    text: str
    usage: Usage | None = None


@dataclass(frozen=True, slots=True)
class TranscriptionFailed:
    item_id: str
    code: str


@dataclass(frozen=True, slots=True)
class ResponseStarted:
    response_id: str
    requested: bool = False  # by us, and not begun by the provider at the end of a turn


@dataclass(frozen=True, slots=True)
class Preamble:
    """This item is in the `commentary` phase: it says "let me check", and is not the answer."""

    response_id: str
    item_id: str


@dataclass(frozen=True, slots=True)
class AnswerAudio:
    response_id: str
    item_id: str
    audio: bytes


@dataclass(frozen=True, slots=True)
class AnswerText:
    response_id: str
    item_id: str
    text: str
    whole: bool


@dataclass(frozen=True, slots=True)
class ResponseDone:
    response_id: str
    failure: Failure | None = None
    usage: Usage | None = None
    has_words: bool = False  # spoken or written


@dataclass(frozen=True, slots=True)
class ToolCalled:
    """Only for a call whose arguments are complete."""

    response_id: str
    call_id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class SummaryStarted:
    response_id: str


@dataclass(frozen=True, slots=True)
class SummaryDone:
    request: int
    text: str  # empty if it failed
    usage: Usage | None = None


SessionEvent = (
    SessionCreated
    | SessionConfigured
    | SessionEnded
    | SessionError
    | Pong
    | SignOfLife
    | BadMessage
    | SpeechStarted
    | SpeechStopped
    | SpeechCommitted
    | SpeechTranscribed
    | TranscriptionFailed
    | ResponseStarted
    | Preamble
    | AnswerAudio
    | AnswerText
    | ResponseDone
    | ToolCalled
    | SummaryStarted
    | SummaryDone
)


def refusal(event: SessionEvent) -> Failure | None:
    """Of a configuration that awaits its answer. One bad field discards the whole update, and the
    socket stays open."""
    match event:
        case SessionConfigured(ulaw_both_ways=False):
            return Failure(causes.CONFIGURATION_REFUSED, "audio is not μ-law", Remedy.GIVE_UP)
        case SessionError(Failure(_, detail, Remedy.NONE), True):
            return Failure(causes.CONFIGURATION_REFUSED, detail, Remedy.GIVE_UP)
    return None


def fatal_to_session(event: SessionEvent) -> Failure | None:
    match event:
        case SessionEnded(failure) | SessionError(
            Failure(remedy=Remedy.RECONNECT | Remedy.GIVE_UP) as failure
        ):
            return failure
    return None
