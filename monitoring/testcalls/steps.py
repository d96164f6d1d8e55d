"""The steps of a test call, and how each can end."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import msgspec


class Name(StrEnum):
    """The steps, in order. docs/test-calls.md says what each expects and how it is timed."""

    WEBHOOK = "webhook"
    STREAM = "stream"
    GREETING = "greeting"
    TRANSCRIPT = "transcript"
    REPLY = "reply"
    TOOLS = "tools"


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"  # It does not apply to this agent.


@dataclass(frozen=True)
class Step:
    # These two are plain text, because a later release may store values that this one lacks.
    name: str
    status: str
    seconds: float | None = None
    note: str = ""

    @classmethod
    def decode(cls, stored: Any) -> list["Step"]:
        return msgspec.convert(stored, list[Step])

    @property
    def has_failed(self) -> bool:
        return self.status == Status.FAILED


class StepFailedError(Exception):
    """A step has failed. The message says so in whole sentences, with what to check."""

    def __init__(self, step: Name, found: str, advice: str) -> None:
        super().__init__(f"The {step} step failed: {found}. {advice}")
        self.step = step


class NotPlacedError(Exception):
    """A test call cannot be made just now, for a reason that says nothing about its agent."""
