"""What a test can change about the server while it runs."""

from collections import deque
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

MODELS = (
    "gpt-realtime-2.1",
    "gpt-realtime-2.1-mini",
    "gpt-realtime-2",
    "gpt-realtime-1.5",
    "gpt-realtime",
    "gpt-realtime-mini",
)


@dataclass(frozen=True)
class Answer:
    """The script of one response. What it leaves out comes from the recorded lines."""

    seconds: float | None = None
    transcript: str | None = None
    _: KW_ONLY
    # A function call. It follows speech only if `seconds` or `transcript` is given.
    tool: str | None = None
    arguments: dict[str, Any] | str = field(default_factory=dict)
    # A failed response has no output. An incomplete one has all of it, marked incomplete.
    status: Literal["completed", "failed", "incomplete"] = "completed"
    error_code: str = "server_error"
    error_message: str = "The server had an error while processing your request."
    text_only: bool = False
    # Seconds of audio sent each second.
    pace: float = 8.0
    # Between `response.created` and the first output, on top of `Behaviour.reply_seconds`.
    delay_seconds: float = 0.0
    # After this much audio nothing more comes, until the response is cancelled.
    stall_after_seconds: float | None = None


@dataclass(eq=False)
class Behaviour:
    api_key: str
    connect_seconds: float = 0.0
    configure_seconds: float = 0.0
    _: KW_ONLY
    reply_seconds: float = 0.05
    transcribe_seconds: float = 0.3
    # Read when a session opens.
    lifetime_seconds: float = 3600.0
    models: tuple[str, ...] = MODELS
    answers_pings: bool = True
    # "pcm" applies an update except for its audio formats.
    on_update: Literal["apply", "ignore", "pcm", "error"] = "apply"
    default_answer: Answer = field(default_factory=Answer)
    # Given the configuration and the conversation, it may choose an answer that is not scripted.
    improvise: Callable[[dict[str, Any], list[dict[str, Any]]], Answer | None] | None = None
    # Without one, it says whatever its instructions end by quoting, or else a stock summary.
    out_of_band_answer: Answer | None = None
    # Without it, sessions keep no events, audio or answers, and closed ones are forgotten.
    keep_history: bool = True
    next_answers: deque[Answer] = field(default_factory=deque, init=False)
    next_transcripts: deque[str | None] = field(default_factory=deque, init=False)

    def script(self, *answers: Answer) -> None:
        """Queue the next answers of any session. Out-of-band responses take none of them."""
        self.next_answers.extend(answers)

    def script_transcripts(self, *transcripts: str | None) -> None:
        """Queue what the caller's next turns are said to say. None fails the transcription."""
        self.next_transcripts.extend(transcripts)
