"""Formats log records as logfmt or JSON, masks phone numbers, and limits repeated messages."""

import json
import logging
import re
from datetime import UTC, datetime

from bridge.twilio import parties

REPEAT_SECONDS = 30.0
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
        message = record.getMessage()
        while field := _FIELD.match(message):
            fields[field[1]], message = field[2], message[field.end() :]
        fields["message"] = _masked(message)
        if record.exc_info:
            fields["error"] = _masked(self.formatException(record.exc_info))
        if self._as_json:
            return json.dumps(fields, ensure_ascii=False)
        return " ".join(f"{name}={_quoted(value)}" for name, value in fields.items())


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
