"""The result of one of `doctor`'s checks."""

from dataclasses import dataclass
from enum import StrEnum


class Grade(StrEnum):
    OK = "ok"
    WARN = "warn"  # Calls are served, but something should be improved.
    FAIL = "FAIL"
    SKIP = "skip"


@dataclass(frozen=True)
class Result:
    grade: Grade
    subject: str
    found: str
    advice: str = ""
