"""`GET Calls.json`: its filters and its pages."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import urlencode

from simulator.phone.problem import Problem
from simulator.phone.rest.history import Record

DEFAULT_PAGE = 50
_TIME = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\dZ)?")
_FILTERS = ("To", "From", "Status", "StartTime>", "StartTime<")


def page_of(
    records: list[Record], account_sid: str, path: str, query: Mapping[str, str], largest: int
) -> dict[str, object]:
    """Returns one page of calls, newest first. Raises Problem for a bad parameter."""
    size = min(_number(query, "PageSize", DEFAULT_PAGE, least=1), largest)
    number = _number(query, "Page", 0, least=0)
    records = sorted(_matching(records, query), key=_token, reverse=True)
    if token := query.get("PageToken"):
        records = [record for record in records if _token(record) < token]
    else:
        records = records[number * size :]
    shown = records[:size]
    kept = {name: query[name] for name in _FILTERS if name in query} | {"PageSize": str(size)}

    def uri(page: int, token: str | None = None) -> str:
        return (
            f"{path}?{urlencode(kept | {'Page': page} | ({'PageToken': token} if token else {}))}"
        )

    return {
        "calls": [record.resource(account_sid) for record in shown],
        "page": number,
        "page_size": size,
        "start": number * size,
        "end": number * size + max(0, len(shown) - 1),
        "uri": uri(number, token),
        "first_page_uri": uri(0),
        "previous_page_uri": uri(number - 1) if number else None,
        "next_page_uri": uri(number + 1, _token(shown[-1])) if len(records) > size else None,
    }


def _token(record: Record) -> str:
    """Returns a page token that sorts by age, so that new calls do not shift the pages."""
    return f"PA{round(record.started_at.timestamp() * 1e6):017}{record.sid}"


def _matching(records: list[Record], query: Mapping[str, str]) -> list[Record]:
    since, before = _time(query, "StartTime>"), _time(query, "StartTime<")
    return [
        record
        for record in records
        if query.get("To", record.to) == record.to
        and query.get("From", record.from_) == record.from_
        and query.get("Status", record.status) == record.status
        and (since is None or record.started_at >= since)
        and (before is None or record.started_at < before)
    ]


def _number(query: Mapping[str, str], name: str, default: int, least: int) -> int:
    text = query.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
        raise Problem(20001, f"Invalid {name}: {text}")
    return int(text)


def _time(query: Mapping[str, str], name: str) -> datetime | None:
    if (text := query.get(name)) is None:
        return None
    invalid = Problem(20001, f"Invalid date value for {name}: {text}")
    if not _TIME.fullmatch(text):
        raise invalid
    try:
        return datetime.fromisoformat(text).replace(tzinfo=UTC)
    except ValueError:
        raise invalid from None
