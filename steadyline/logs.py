"""Formats log records as logfmt or JSON, masks phone numbers, and limits repeated messages."""

import json
import logging
import re
from collections import Counter
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime

from bridge.twilio import parties

REPEAT_SECONDS = 30.0
BURST_LINES = 5
BURST_SECONDS = 10.0
_FIELD = re.compile(r"(call|incident|node)=(\S+) ")
# Our own messages never include a phone number, but a library's error may quote one.
_NUMBER = re.compile(r"(?:\+|%2B)\d{7,}\b|(?<![\w./-])\d{10,15}(?![\w.])")


class StructuredFormatter(logging.Formatter):
    """Formats each record as one line. A leading `call=…`, `incident=…` or `node=…` is a field."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": at, "level": record.levelname.lower(), "logger": record.name}
        subject, message = _split(record.getMessage())
        fields |= subject | {"message": _masked(message)}
        if record.exc_info:
            fields["error"] = _masked(self.formatException(record.exc_info))
        if self._as_json:
            return json.dumps(fields, ensure_ascii=False)
        return " ".join(f"{name}={_quoted(value)}" for name, value in fields.items())


def _split(message: str) -> tuple[dict[str, str], str]:
    """Returns the fields that say what a message is about, and the rest of the message."""
    subject = {}
    while found := _FIELD.match(message):
        subject[found[1]], message = found[2], message[found.end() :]
    return subject, message


def _masked(text: str) -> str:
    return _NUMBER.sub(lambda number: parties.mask(number[0]), text)


def _quoted(value: str) -> str:
    return value if re.fullmatch(r"[\w.:+/-]+", value) else json.dumps(value, ensure_ascii=False)


class RepeatFilter(logging.Filter):
    """Passes one record per logging statement every 30 s, cut to one line with no traceback.

    It is for loggers that repeat the same error throughout an outage.
    """

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if record.created < self._logged_at.get(place, 0) + REPEAT_SECONDS:
            return False
        self._logged_at[place] = record.created
        record.msg, record.args = record.getMessage().strip().partition("\n")[0], None
        record.exc_info = None
        return True


class CutHandshakeFilter(logging.Filter):
    """Drops the error that asyncio logs when a provider closes a connection in its TLS handshake.

    The session reports that as `connect_failed`. aiofastnet also hands asyncio the exception's
    class in place of an exception, which makes it look like a bug, and cannot be formatted.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        error: object = record.exc_info[1] if record.exc_info else None
        return error is not ConnectionResetError


@dataclass
class _Burst:
    """The recent lines of one logging statement."""

    first: logging.LogRecord
    lines: Counter[tuple[str, ...]] = field(default_factory=Counter)  # by subject
    passed: int = 0
    lowered: int = 0
    left_out: int = 0
    last_held_back: str = ""


class BurstLimiter:
    """Keeps the log short when one fault strikes hundreds of calls, or one line repeats in a loop.

    In `BURST_SECONDS`, a statement may log `BURST_LINES` lines about each subject, such as a call.
    Further lines are left out. Only its first `BURST_LINES` warnings or errors keep their level,
    and the rest are lowered to info, so that every call can still be looked up. When the time is
    up, one line says how many were held back.
    """

    def __init__(self) -> None:
        self._bursts: dict[object, _Burst] = {}  # The oldest comes first.

    @property
    def deadline(self) -> float | None:
        """When `summaries` is next due."""
        oldest = next(iter(self._bursts.values()), None)
        return None if oldest is None else oldest.first.created + BURST_SECONDS

    def limit(self, record: logging.LogRecord, template: str) -> logging.LogRecord | None:
        """Returns the record to write, if any. `template` tells apart the messages that one helper
        logs for its callers. Each type of exception is counted apart too."""
        error = record.exc_info[0] if record.exc_info else None
        # The logger's name is no part of it, because picows has a logger for each connection.
        statement = record.levelno, record.pathname, record.lineno, template, error
        burst = self._bursts.setdefault(statement, _Burst(_without_traceback(record)))
        fields, message = _split(record.getMessage())
        subject = tuple(fields.values())
        burst.lines[subject] += 1
        if burst.lines[subject] > BURST_LINES:
            burst.left_out += 1
            burst.last_held_back = message
            return None
        if record.levelno <= logging.INFO or burst.passed < BURST_LINES:
            burst.passed += 1
            return record
        burst.lowered += 1
        burst.last_held_back = message
        return _without_traceback(record, levelno=logging.INFO, levelname="INFO")

    def summaries(self, now: float) -> list[logging.LogRecord]:
        """Ends the bursts whose time is up, and returns a line for each that held any back."""
        over = []
        for statement, burst in self._bursts.items():
            # A burst also ends if the system's clock is set back.
            if abs(now - burst.first.created) < BURST_SECONDS:
                break
            over.append(statement)
        return _summarise([self._bursts.pop(statement) for statement in over], now)

    def final_summaries(self, now: float) -> list[logging.LogRecord]:
        """Ends every burst, as when the process exits."""
        bursts, self._bursts = list(self._bursts.values()), {}
        return _summarise(bursts, now)


def _summarise(bursts: list[_Burst], now: float) -> list[logging.LogRecord]:
    summaries = []
    for burst in bursts:
        fates = {"logged as info": burst.lowered, "left out": burst.left_out}
        if counts := " and ".join(f"{count} {fate}" for fate, count in fates.items() if count):
            example = burst.last_held_back.partition("\n")[0]
            message = f"More lines like this within {BURST_SECONDS:g} s, {counts}: {example}"
            summaries.append(_without_traceback(burst.first, msg=message, args=None, created=now))
    return summaries


def _without_traceback(record: logging.LogRecord, **changes: object) -> logging.LogRecord:
    changed = copy(record)
    vars(changed).update(changes, exc_info=None)
    return changed
