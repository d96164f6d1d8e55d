"""Measures figures over a window that ends now, for the tiles, `/api/health` and Prometheus."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import Any

from django.db.models import Sum

from monitoring.figures import rollups
from monitoring.figures.definitions import FIGURES, RECOVERY_TIME
from monitoring.figures.facts import Fact, Sums
from monitoring.figures.kinds import DisruptedShare, Figure, Measurement, Share
from monitoring.models import Call, Node

DEFAULT_WINDOW_SECONDS = 300


def measure(
    figures: Iterable[Figure], window_seconds: float, now: datetime
) -> dict[Figure, Measurement]:
    """Measures each figure. A long window uses the roll-ups, if they give the same answer."""
    window = timedelta(seconds=window_seconds)
    is_long, since = window > rollups.LONGEST_UNROLLED, now - window
    needs = {figure: _facts_to_read(figure) if is_long else [] for figure in figures}
    facts = [fact for each in needs.values() for fact in each]
    sums = Sums(rollups.read(since, now, window, None, facts)[0] if facts else {})
    return {
        figure: _from_rollups(figure, sums) if needed else figure.from_records(since, now)
        for figure, needed in needs.items()
    }


def health(window_seconds: float, now: datetime) -> SimpleNamespace:
    """Returns an object whose attributes are the keys of `/api/health`. None means no data."""
    figures = [f for f in FIGURES.values() if any(output.api_key for output in f.published)]
    values = {
        output.api_key: getattr(measured, output.quantity)
        for figure, measured in measure(figures, window_seconds, now).items()
        for output in figure.published
        if output.api_key
    }
    return SimpleNamespace(
        window_seconds=window_seconds,
        active_calls=active_calls(),
        **values,
        recovery_by_leg=_recovery_by_leg(now - timedelta(seconds=window_seconds)),
    )


def active_calls() -> int:
    return Call.objects.filter(ended_at=None).count()


def dropped_records(now: datetime) -> int | None:
    """Returns how many records the live nodes have dropped since they started."""
    dropped: int | None = Node.live(now).aggregate(records=Sum("records_dropped"))["records"]
    return dropped


def _facts_to_read(figure: Figure) -> list[Fact]:
    """Returns the facts from which to read a figure over a long window, or none to use records.

    A duration has none, because facts only estimate its p95. A peak is read as it is now.
    """
    if isinstance(figure, DisruptedShare):
        return list(figure.ended_facts)
    if isinstance(figure, Share) and figure.is_rolled_up and not figure.source.is_sparse:
        return list(figure.facts)
    return []


def _from_rollups(figure: Figure, sums: Sums) -> Measurement:
    if isinstance(figure, DisruptedShare):
        return figure.overlapping([sums], None)(0, 1)
    return figure.from_sums(sums)


def _recovery_by_leg(since: datetime) -> dict[str, dict[str, Any]]:
    return {
        leg: {"recovered": found.samples, "mean_seconds": found.value, "p95_seconds": found.p95}
        for leg, found in RECOVERY_TIME.from_records_by("leg", since).items()
    }
