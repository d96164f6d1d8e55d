"""The figures over time, for charts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import accumulate

from bridge.records import Result
from monitoring.figures import current, facts, rollups

# A chart's rates look back over the rules' usual window, or over one step if that is longer.
WINDOW = timedelta(seconds=current.DEFAULT_WINDOW_SECONDS)


@dataclass(frozen=True)
class Span:
    """What happened in a stretch of time."""

    facts: Counter[str]
    calls: int  # in progress at any time in it
    disrupted: int  # of those, the ones that had had an outage by its end

    def count(self, name: str) -> int:
        return int(self.facts[name])

    def parts(self, kind: str) -> list[tuple[list[str], float]]:
        """The facts of one kind, each with the rest of its name."""
        return self._by_kind.get(kind, [])

    @cached_property
    def _by_kind(self) -> dict[str, list[tuple[list[str], float]]]:
        kinds: dict[str, list[tuple[list[str], float]]] = defaultdict(list)
        for name, value in self.facts.items():
            kind, *parts = name.split(":", 3)
            kinds[kind].append((parts, value))
        return kinds

    def outages(self, *results: Result) -> int:
        return int(sum(count for parts, count in self.parts("outage") if parts[1] in results))

    @property
    def decided(self) -> int:
        return self.outages(Result.RECOVERED, Result.FAILED, Result.ABANDONED)

    @property
    def disconnect_rate(self) -> float | None:
        return min(self.disrupted / self.calls, 1.0) if self.calls else None

    @property
    def reconnect_success(self) -> float | None:
        return self.outages(Result.RECOVERED) / self.decided if self.decided else None

    def mean(self, histogram: str) -> float | None:
        count = sum(self.buckets(histogram))
        return (
            sum(total for _, total in self.parts(f"{histogram}_seconds")) / count if count else None
        )

    def p95(self, histogram: str) -> float | None:
        """Estimated within its bucket, as Prometheus does."""
        counts = self.buckets(histogram)
        rank, bounds = 0.95 * sum(counts), [0, *facts.BOUNDS, facts.BOUNDS[-1]]
        for index, (count, reached) in enumerate(zip(counts, accumulate(counts), strict=True)):
            if count and reached >= rank:
                low, high = bounds[index : index + 2]
                return float(high - (high - low) * (reached - rank) / count)
        return None

    def buckets(self, histogram: str) -> list[float]:
        counts = [0.0] * (len(facts.BOUNDS) + 1)
        for parts, count in self.parts(histogram):
            counts[int(parts[-1])] += count
        return counts

    def largest(self, name: str, unit: float = 1) -> float | None:
        value = self.facts.get(facts.LARGEST + name)
        return None if value is None else value / unit


@dataclass(frozen=True)
class History:
    since: datetime
    step: timedelta
    whole: Span
    steps: list[Span]  # the last is still going on
    windows: list[Span]  # each ends where its step does

    def line(self, figure: Callable[[Span], float | None]) -> list[float | None]:
        return [figure(window) for window in self.windows]


def read(span: timedelta, step: timedelta, agent: str | None, now: datetime) -> History:
    shown, behind = span // step, max(WINDOW // step, 1) - 1
    since = rollups.floor(now, step) - (shown - 1) * step
    origin, until = since - behind * step, since + shown * step
    found = rollups.read(origin, until, step, agent)
    if agent is not None:  # nodes are shared
        for index, largest in rollups.read(origin, until, step, None, facts.NODES).items():
            found[index].update(largest)
    steps = [found[index] for index in range(behind + shown)]
    live = current.disconnects().filter(ended_at=None)
    live = live if agent is None else live.filter(agent_name=agent)
    live_calls, live_disrupted = current.count_and_total(live, now)

    def from_each_on(name: str, at_the_end: float = 0) -> list[float]:
        return list(accumulate((each[name] for each in reversed(steps)), initial=at_the_end))[::-1]

    # A call was in progress in a span if it ended after its start, unless it began after its end.
    ended, started = from_each_on("ended", live_calls), from_each_on("started")
    ended_disrupted, disrupted = (
        from_each_on("ended_disrupted", live_disrupted),
        from_each_on("disrupted"),
    )

    def between(first: int, after: int) -> Span:
        return Span(
            _combined(steps[first:after]),
            max(int(ended[first] - started[after]), 0),
            max(int(ended_disrupted[first] - disrupted[after]), 0),
        )

    indexes = range(behind, len(steps))
    each = [between(index, index + 1) for index in indexes]
    windows = [between(index - behind, index + 1) for index in indexes] if behind else each
    return History(since, step, between(behind, len(steps)), each, windows)


def _combined(steps: Iterable[Counter[str]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for step in steps:
        for name, value in step.items():
            had = total.get(name, 0)
            total[name] = max(had, value) if name.startswith(facts.LARGEST) else had + value
    return total
