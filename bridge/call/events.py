"""What can happen to a call."""

from dataclasses import dataclass
from enum import Enum, auto


class Remedy(Enum):
    NONE = auto()  # the session is still good
    ASK_AGAIN = auto()  # our request for a response was dropped
    RECONNECT = auto()
    GIVE_UP = auto()  # a new session would fail in the same way


@dataclass(frozen=True, slots=True)
class Failure:
    cause: str
    detail: str = ""
    remedy: Remedy = Remedy.RECONNECT


# The caller leg


@dataclass(frozen=True, slots=True)
class StreamStarted:
    pass


@dataclass(frozen=True, slots=True)
class StreamClosed:
    """The socket ended without `stop`. The call may or may not be over."""


@dataclass(frozen=True, slots=True)
class StreamFailed:
    """Twilio says that the stream broke while the call was still up."""


@dataclass(frozen=True, slots=True)
class HungUp:
    pass


@dataclass(frozen=True, slots=True)
class MarkReturned:
    name: str


@dataclass(frozen=True, slots=True)
class Dismissed:
    """The node cannot carry this call any further."""

    cause: str


CallEvent = StreamStarted | StreamClosed | StreamFailed | HungUp | MarkReturned | Dismissed


# The model leg


@dataclass(frozen=True, slots=True)
class SessionCreated:
    expires_at: float | None = None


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


@dataclass(frozen=True, slots=True)
class ResponseStarted:
    response_id: str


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


SessionEvent = (
    SessionCreated
    | SessionConfigured
    | SessionEnded
    | SessionError
    | Pong
    | SignOfLife
    | SpeechStarted
    | SpeechStopped
    | SpeechCommitted
    | SpeechTranscribed
    | ResponseStarted
    | AnswerAudio
    | AnswerText
    | ResponseDone
)
