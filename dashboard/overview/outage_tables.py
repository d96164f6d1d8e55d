"""The two tables of outages under the overview's charts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from bridge.records import Result
from monitoring.figures import facts
from monitoring.figures.history import Span


def causes(span: Span, link: Callable[..., str]) -> list[dict[str, Any]]:
    counts: dict[tuple[str, str], dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for (leg, result, cause), count in span.parts("outage"):
        counts[leg, cause][result] += int(count)
    commonest = sorted(counts.items(), key=lambda row: (-sum(row[1].values()), row[0]))
    return [
        {
            "leg": leg,
            "cause": cause,
            "outages": sum(results.values()),
            "recovered": results[Result.RECOVERED],
            "href": link(leg=leg, cause=cause),
        }
        for (leg, cause), results in commonest
    ]


def waits(span: Span) -> Sequence[dict[str, Any]]:
    """Of the outages that lasted into each stretch, those in which the caller hung up in it."""
    found = [(result, int(index), count) for (result, index), count in span.parts("wait")]
    bounds = [0, *facts.WAITS]
    rows = []
    for index, low in enumerate(bounds):
        reached = sum(count for _, bucket, count in found if bucket >= index)
        gone = sum(
            n for result, bucket, n in found if bucket == index and result == Result.ABANDONED
        )
        label = f"{low} to {bounds[index + 1]} s" if bounds[index + 1 :] else f"over {low} s"
        if reached:
            rows.append(
                {
                    "label": label,
                    "reached": int(reached),
                    "gone": int(gone),
                    "share": gone / reached,
                }
            )
    return rows
