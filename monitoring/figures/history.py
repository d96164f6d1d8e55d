"""Measures the figures at each step of a range of time, for charts and sparklines."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from bridge.agents import reach
from monitoring.figures import current, facts, rollups
from monitoring.figures.definitions import FIGURES, HEARTBEATS, rolled_up_facts
from monitoring.figures.facts import Sums
from monitoring.figures.kinds import DisruptedShare, Figure, Measurement

# A point on a rate's chart looks back over the API's default window, or one step if that is longer.
WINDOW = timedelta(seconds=current.DEFAULT_WINDOW_SECONDS)


@dataclass(frozen=True)
class Span:
    """What happened in one stretch of time."""

    sums: Sums
    overlapping: dict[str, Measurement]  # by key, the figures that need more than this span's sums

    def measure(self, figure: Figure) -> Measurement:
        return self.overlapping.get(figure.key) or figure.from_sums(self.sums)


@dataclass(frozen=True)
class History:
    """A range of time: as a whole, step by step, and as a window that ends with each step."""

    since: datetime
    until: datetime  # when it was read
    step: timedelta
    whole: Span
    steps: list[Span]  # the last is still going on
    windows: list[Span]


def read(span: timedelta, step: timedelta, agent: str | None, now: datetime) -> History:
    """Reads the `span` up to now, for one agent or for all."""
    # The first windows reach back `behind` steps before the first step that is shown.
    shown, behind = span // step, max(WINDOW // step, 1) - 1
    since = rollups.floor(now, step) - (shown - 1) * step
    origin, until = since - behind * step, since + shown * step
    found = rollups.read(origin, until, step, agent)
    # Every agent shares the nodes, whose facts a limited reach does not have.
    if agent is not None and not reach.current().is_limited:
        of_nodes = [fact for fact in rolled_up_facts() if fact.source is HEARTBEATS]
        for index, largest in rollups.read(origin, until, step, None, of_nodes).items():
            found[index].update(largest)
    steps = [Sums(found[index]) for index in range(behind + shown)]
    overlapping = {
        key: figure.overlapping(steps, agent)
        for key, figure in FIGURES.items()
        if isinstance(figure, DisruptedShare)
    }

    def between(first: int, after: int) -> Span:
        measured = {key: measure(first, after) for key, measure in overlapping.items()}
        return Span(steps[first] if after == first + 1 else _combined(steps[first:after]), measured)

    indexes = range(behind, len(steps))
    each = [between(index, index + 1) for index in indexes]
    windows = [between(index - behind, index + 1) for index in indexes] if behind else each
    return History(since, now, step, between(behind, len(steps)), each, windows)


def _combined(steps: Iterable[Sums]) -> Sums:
    total: dict[str, float] = {}
    for step in steps:
        facts.merge(total, step.values.items())
    return Sums(total)
