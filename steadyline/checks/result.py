from dataclasses import dataclass
from enum import StrEnum


class Grade(StrEnum):
    OK = "ok"
    WARN = "warn"  # calls are served, but something is worse than it could be
    FAIL = "FAIL"
    SKIP = "skip"


@dataclass(frozen=True)
class Result:
    grade: Grade
    subject: str
    found: str
    advice: str = ""
