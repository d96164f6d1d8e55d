"""What a simulated call is to do, and how it went."""

from dataclasses import dataclass

from simulator import ulaw
from simulator.demo.faults import FAULTS, MONOLOGUE_SECONDS
from simulator.demo.service_faults import SERVICE_FAULTS

EVERY_FAULT = FAULTS | SERVICE_FAULTS
MAX_CALLS = 50
MAX_CALL_SECONDS = 300
MAX_SPEECH_SECONDS = 30
MAX_CALLER_CHARS = 256
# How long past its planned end a caller waits for the agent to come back.
PATIENCE_SECONDS = 30.0


@dataclass(frozen=True)
class Plan:
    seconds: float = 14.0
    fault: str = "none"
    at_seconds: float = 3.0
    # What the caller says each turn, as mu-law. Without it, they hum.
    speech: bytes | None = None
    # A number, a SIP address or `client:NAME`. Without one, each call has its own number.
    caller: str | None = None
    barge_in: bool = False
    close_code: int = 1011

    def __post_init__(self) -> None:
        if self.fault not in EVERY_FAULT:
            raise ValueError(f"The fault must be one of: {', '.join(EVERY_FAULT)}.")
        if not 1 <= self.seconds <= MAX_CALL_SECONDS:
            raise ValueError(f"A call lasts from 1 to {MAX_CALL_SECONDS} seconds.")
        if self.fault != "none" and not 0 <= self.at_seconds < self.seconds:
            raise ValueError(f"The fault must fall within the call's {self.seconds:g} seconds.")
        if self.caller is not None and not 0 < len(self.caller) <= MAX_CALLER_CHARS:
            raise ValueError(f"The caller must have from 1 to {MAX_CALLER_CHARS} characters.")
        if self.speech_seconds > MAX_SPEECH_SECONDS:
            raise ValueError(f"The caller's speech may last {MAX_SPEECH_SECONDS} seconds at most.")

    @property
    def speech_seconds(self) -> float:
        return 1.5 if self.speech is None else len(self.speech) / ulaw.RATE

    @property
    def limit_seconds(self) -> float:
        fault_seconds = MONOLOGUE_SECONDS if self.fault == "monologue" else 0
        return self.seconds + self.speech_seconds + fault_seconds + PATIENCE_SECONDS


@dataclass(frozen=True)
class Report:
    sid: str
    fault: str
    # The caller heard an answer begun after the fault or, with no fault, after they first spoke.
    went_on: bool
    # The longest gap in what the caller heard, not counting the time in which they spoke.
    longest_silence_seconds: float
    notes: list[str]
    # How the call ended, if its fault is one that ends it.
    ending: str = ""

    @property
    def went_as_planned(self) -> bool:
        return self.went_on or bool(self.ending)
