"""Logs one warning that sums up many outages, so that a mass fault can be read at a glance."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable

from bridge.records import OutageRecord, Record

logger = logging.getLogger(__name__)

WINDOW_SECONDS = 5.0
MANY_OUTAGES = 10
MOST_CAUSES = 3


class OutageLog:
    """Passes records on to `record`, and watches for many outages that begin or end together."""

    def __init__(self, record: Callable[[Record], None]) -> None:
        self._record = record
        # These hold the outages of the present window, by id.
        self._began: dict[str, OutageRecord] = {}
        self._ended: dict[str, OutageRecord] = {}

    def record(self, record: Record) -> None:
        self._record(record)
        if isinstance(record, OutageRecord):
            if not (self._began or self._ended):
                asyncio.get_running_loop().call_later(WINDOW_SECONDS, self._end_window)
            (self._began if record.ended_at is None else self._ended)[record.id] = record

    def _end_window(self) -> None:
        began, ended = list(self._began.values()), list(self._ended.values())
        self._began, self._ended = {}, {}
        if max(len(began), len(ended)) < MANY_OUTAGES:
            return
        message = f"In the last {WINDOW_SECONDS:g} s, outages began: {len(began)}"
        if began:
            # The detail is not logged, because the provider's text may quote the conversation.
            message += f" ({_tally(f'{each.leg} leg {each.cause!r}' for each in began)})"
        message += f". Outages ended: {len(ended)}"
        if ended:
            message += f" ({_tally(each.result for each in ended)})"
        if recoveries := [each.recovery_seconds for each in ended if each.recovery_seconds]:
            message += f". The slowest recovery took {max(recoveries):.1f} s"
        logger.warning(message)


def _tally(names: Iterable[str]) -> str:
    """Lists the most common names with their counts, as in "7 recovered, 2 failed"."""
    counts = Counter(names)
    shown = counts.most_common(MOST_CAUSES)
    if others := counts.total() - sum(count for _, count in shown):
        shown.append(("other", others))
    return ", ".join(f"{count} {name}" for name, count in shown)
