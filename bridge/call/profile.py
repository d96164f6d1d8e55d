"""What a call is told about itself before it starts."""

from dataclasses import dataclass

BYTES_PER_SECOND = 8000  # μ-law at 8 kHz, on both legs
BYTES_PER_MS = 8


@dataclass(frozen=True, slots=True)
class Identity:
    sid: str
    caller: str
    called: str
    started_at: float


@dataclass(frozen=True, slots=True)
class Profile:
    """An agent's settings. A call keeps the ones that it started with."""

    id: int
    name: str
    instructions: str
    greeting: str
    speaks_first: bool
    language: str
    model: str
    voice: str
    transcription_model: str
    transfer_number: str
    reset_after_seconds: float


@dataclass(frozen=True, slots=True)
class Prompts:
    """The audio that the server plays by itself, as raw μ-law."""

    hold: bytes
    apology: bytes
    goodbye: bytes
    transfer: bytes
