import logging

REPEAT_SECONDS = 30.0


class Brief(logging.Filter):
    """For loggers that repeat one complaint, with its traceback, all through an outage."""

    def __init__(self) -> None:
        super().__init__()
        self._said_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if record.created < self._said_at.get(place, 0) + REPEAT_SECONDS:
            return False
        self._said_at[place] = record.created
        record.msg, record.args = record.getMessage().strip().partition("\n")[0], None
        record.exc_info = None
        return True
