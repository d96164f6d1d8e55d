"""Evidence in memory, which can be read as it stood at any time.

A live evaluation loads the last few minutes into these, and a preview a week.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from alerts.core.evaluator import Lull, Policy, Tally, Tier

LONGEST_STRETCH_SECONDS = 24 * 60 * 60


class Sample(NamedTuple):
    """A call in progress belongs to every window from its start to its end. Whatever is judged
    only once it is over has the same time in all four fields."""

    start: float
    end: float  # infinite while it lasts
    value: float
    bad_from: float  # until then its value is perfect
    bad_to: float
    proven: bool = True  # false where a good value is no sign of a recovery

    @classmethod
    def at(cls, time: float, value: float, proven: bool = True) -> "Sample":
        return cls(time, time, value, time, time, proven)


class _Sums:
    """Counts and totals over any window, by bisection."""

    def __init__(self, samples: Sequence[Sample], perfect: float) -> None:
        self.starts = sorted(sample.start for sample in samples)
        self.ends = sorted(sample.end for sample in samples)
        self.troubled = sorted((s for s in samples if s.value != perfect), key=lambda s: s.bad_from)
        self.bad_froms = [sample.bad_from for sample in self.troubled]
        by_end = sorted(self.troubled, key=lambda sample: sample.end)
        self._bad_ends = [sample.end for sample in by_end]
        self._came = [0.0, *accumulate(sample.value - perfect for sample in self.troubled)]
        self._went = [0.0, *accumulate(sample.value - perfect for sample in by_end)]
        self._perfect = perfect

    def tally(self, since: float, now: float, forgiven: float = 0.0) -> Tally:
        count = bisect_right(self.starts, now) - bisect_left(self.ends, since)
        came = self._came[bisect_right(self.bad_froms, now)]
        went = self._went[bisect_left(self._bad_ends, since)]
        return Tally(count, round(count * self._perfect + came - went - forgiven, 9), now - since)


class Series:
    """For a figure that is the mean of its samples. `witnesses` are the times at which calls
    ended well: with no outage to judge by, those show a quiet line to be well again."""

    def __init__(
        self, policy: Policy, samples: Sequence[Sample], witnesses: Sequence[float] = ()
    ) -> None:
        self._policy = policy
        self._samples = samples
        self._witnesses = sorted(witnesses)
        self._perfect = 0.0 if policy.higher_is_worse else 1.0
        self._all = _Sums(samples, self._perfect)
        proven = [sample for sample in samples if sample.proven or sample.value != self._perfect]
        self._proven = self._all if len(proven) == len(samples) else _Sums(proven, self._perfect)
        self._bad: dict[Tier, tuple[list[float], list[float]]] = {}
        for tier in policy.lines:
            bad = [sample for sample in self._all.troubled if policy.crosses(sample.value, tier)]
            latest = accumulate((sample.bad_to for sample in bad), max, initial=-math.inf)
            self._bad[tier] = [sample.bad_from for sample in bad], list(latest)
        self._floor = -math.inf
        self._forgiven: list[Sample] = []

    def has_data(self, now: float) -> bool:
        return self._proven.tally(now - self._policy.no_data_seconds, now).samples > 0

    def stretched(self, tier: Tier, floor: float, now: float) -> Tally:
        sums, earliest = self._all, max(floor, now - LONGEST_STRETCH_SECONDS)
        since = now - self._policy.window_seconds
        # Those that have ended are taken newest first, until they and the live ones are enough.
        first = bisect_right(sums.starts, now) - self._policy.lines[tier].minimum
        first = max(first, bisect_left(sums.ends, earliest))
        since = max(earliest, min([since, *sums.ends[first : first + 1]]))
        if floor != self._floor:
            self._floor = floor
            near = sums.troubled[bisect_left(sums.bad_froms, floor - LONGEST_STRETCH_SECONDS) :]
            before = takewhile(lambda sample: sample.bad_from < floor, near)
            self._forgiven = [sample for sample in before if sample.bad_to < floor <= sample.end]
        forgiven = sum(s.value - self._perfect for s in self._forgiven if s.end >= since)
        return sums.tally(since, now, forgiven)

    def plain(self, now: float) -> Tally:
        return self._all.tally(now - self._policy.window_seconds, now)

    def recent(self, tier: Tier, now: float) -> Tally:
        return self._proven.tally(now - self._policy.window_seconds, now)

    def lull(self, tier: Tier, now: float) -> Lull:
        froms, latest = self._bad[tier]
        last_bad = min(latest[bisect_right(froms, now)], now)
        # A record that witnesses could close would lose its evidence before it could ever rise.
        sources = [self._proven.starts, [] if tier is Tier.RECORD else self._witnesses]
        good = sum(bisect_right(times, now) - bisect_right(times, last_bad) for times in sources)
        return Lull(now - last_bad, good)

    def began(self, tier: Tier, tally: Tally, floor: float, now: float) -> float | None:
        """The first bad sample in a tally's window."""
        counted = (sample for sample in self._all.troubled if sample.bad_to >= floor)
        crossing = (s for s in counted if self._policy.crosses(s.value, tier))
        return next((s.bad_from for s in crossing if s.end >= now - tally.seconds - 1e-3), None)

    def moments(self) -> Iterator[float]:
        """Every time at which a reading can change."""
        policy = self._policy
        yield from self._witnesses
        for sample in self._samples:
            yield from (sample.start, sample.end, sample.end + policy.window_seconds)
            yield from (sample.end + policy.no_data_seconds, sample.end + LONGEST_STRETCH_SECONDS)
        for sample in self._all.troubled:
            yield from (sample.bad_from, sample.bad_to + policy.quiet_seconds)


class Streak(Series):
    """For a count of bad samples in a row, in the order of their ends."""

    def __init__(self, policy: Policy, samples: Sequence[Sample]) -> None:
        super().__init__(policy, samples)
        good = sorted((sample.end, sample.start) for sample in samples if not sample.value)
        self._good_ends = [end for end, _ in good]
        self._latest_starts = list(accumulate((start for _, start in good), max, initial=-math.inf))

    def has_data(self, now: float) -> bool:
        ends = self._all.ends
        return bisect_right(ends, now) > bisect_left(ends, now - self._policy.no_data_seconds)

    def stretched(self, tier: Tier, floor: float, now: float) -> Tally:
        before = bisect_right(self._good_ends, now)
        since = max(floor, now - LONGEST_STRETCH_SECONDS, *self._good_ends[before - 1 : before])
        bad = self._all.bad_froms
        first, last = bisect_right(bad, since), bisect_right(bad, now)
        return Tally(1, last - first, now - bad[first] if last > first else 0.0)

    def plain(self, now: float) -> Tally:
        return self.stretched(Tier.RECORD, -math.inf, now) if self.has_data(now) else Tally()

    def recent(self, tier: Tier, now: float) -> Tally:
        """A call from before the failure that ends well says nothing about new ones."""
        bad, started = self._all.bad_froms, self._latest_starts[bisect_right(self._good_ends, now)]
        mended = started > -math.inf and bisect_right(bad, started) == bisect_right(bad, now)
        return Tally(1, 0.0) if mended else Tally()

    def lull(self, tier: Tier, now: float) -> Lull:
        return Lull()

    def began(self, tier: Tier, tally: Tally, floor: float, now: float) -> float | None:
        return now - tally.seconds


class Level(NamedTuple):
    """A figure that is read as it stands, from this time until the next."""

    at: float
    values: Mapping[Tier, float]  # a tier without data is left out
    unproven: frozenset[Tier] = frozenset()  # inside the line, perhaps, but not known to be well


class Levels:
    def __init__(self, policy: Policy, levels: Sequence[Level]) -> None:
        self._policy = policy
        self._levels = [Level(-math.inf, {}), *levels]
        self._times = [level.at for level in self._levels]

    def has_data(self, now: float) -> bool:
        level = self._level(now)
        return bool(level.values) or now - level.at < self._policy.no_data_seconds

    def stretched(self, tier: Tier, floor: float, now: float) -> Tally:
        value = self._level(now).values.get(tier)
        return Tally() if value is None else Tally(1, value)

    def recent(self, tier: Tier, now: float) -> Tally:
        return Tally() if tier in self._level(now).unproven else self.stretched(tier, now, now)

    def lull(self, tier: Tier, now: float) -> Lull:
        return Lull()

    def moments(self) -> Iterator[float]:
        for time in self._times:
            yield from (time, time + self._policy.no_data_seconds)

    def _level(self, now: float) -> Level:
        return self._levels[bisect_right(self._times, now) - 1]
