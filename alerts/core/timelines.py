"""The three kinds of `Timeline`: samples, a streak of samples, and a gauge's readings.

Each holds evidence in memory and can be read as it stood at any time. A live evaluation loads the
last few minutes into one and a preview loads a week, so both make the same decisions.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, takewhile, zip_longest
from typing import NamedTuple

from alerts.core.evaluator import Policy, QuietPeriod, Tier, Window

LONGEST_STRETCH_SECONDS = 24 * 60 * 60


class Sample(NamedTuple):
    """One row that counts in a figure. It counts in every window that it overlaps.

    For a row that counts at one instant, use `Sample.at`, which sets all four times.
    """

    start: float
    end: float  # infinite while it lasts
    value: float
    bad_from: float  # before this time it counts as perfect
    bad_to: float  # when its trouble ended
    proven: bool = True  # False if a good value is no evidence of a recovery

    @classmethod
    def at(cls, time: float, value: float, proven: bool = True) -> "Sample":
        return cls(time, time, value, time, time, proven)


class _Sums:
    """Prefix sums, which give the count and the total of any window by bisection."""

    def __init__(self, samples: Sequence[Sample], perfect: float) -> None:
        self.starts = sorted(sample.start for sample in samples)
        self.ends = sorted(sample.end for sample in samples)
        self.imperfect = sorted(
            (s for s in samples if s.value != perfect), key=lambda s: s.bad_from
        )
        self.bad_froms = [sample.bad_from for sample in self.imperfect]
        by_end = sorted(self.imperfect, key=lambda sample: sample.end)
        self._bad_ends = [sample.end for sample in by_end]
        self._sum_by_onset = [0.0, *accumulate(sample.value - perfect for sample in self.imperfect)]
        self._sum_by_end = [0.0, *accumulate(sample.value - perfect for sample in by_end)]
        self._perfect = perfect

    def window(self, since: float, now: float, ignored: float = 0.0) -> Window:
        count = bisect_right(self.starts, now) - bisect_left(self.ends, since)
        begun = self._sum_by_onset[bisect_right(self.bad_froms, now)]
        over = self._sum_by_end[bisect_left(self._bad_ends, since)]
        return Window(count, round(count * self._perfect + begun - over - ignored, 9), now - since)


class SampleTimeline:
    """The timeline of a figure that is the mean of its samples.

    `good_calls` are the times at which calls ended well. A figure that counts outages gets no
    samples once the trouble is over, so those calls are its evidence of a recovery.
    """

    def __init__(
        self, policy: Policy, samples: Sequence[Sample], good_calls: Sequence[float] = ()
    ) -> None:
        self._policy = policy
        self._samples = samples
        self._good_calls = sorted(good_calls)
        self._perfect = 0.0 if policy.higher_is_worse else 1.0
        self._all = _Sums(samples, self._perfect)
        proven = [sample for sample in samples if sample.proven or sample.value != self._perfect]
        self._proven = self._all if len(proven) == len(samples) else _Sums(proven, self._perfect)
        self._bad: dict[Tier, tuple[list[float], list[float]]] = {}
        values = {sample.value for sample in self._all.imperfect}
        for tier in policy.thresholds:
            crossing = {value for value in values if policy.crosses(value, tier)}
            bad = [sample for sample in self._all.imperfect if sample.value in crossing]
            latest = accumulate((sample.bad_to for sample in bad), max, initial=-math.inf)
            self._bad[tier] = [sample.bad_from for sample in bad], list(latest)
        self._cutoff = -math.inf
        self._before_cutoff: list[Sample] = []

    def has_data(self, now: float) -> bool:
        return self._proven.window(now - self._policy.no_data_seconds, now).samples > 0

    def stretched(self, tier: Tier, cutoff: float, now: float) -> Window:
        sums, earliest = self._all, max(cutoff, now - LONGEST_STRETCH_SECONDS)
        since = now - self._policy.window_seconds
        # Ended samples are taken newest first, until they and the live ones make the minimum.
        first = bisect_right(sums.starts, now) - self._policy.thresholds[tier].minimum
        first = max(first, bisect_left(sums.ends, earliest))
        since = max(earliest, min([since, *sums.ends[first : first + 1]]))
        # A call that outlasts the cutoff still counts, but its trouble before the cutoff does not.
        if cutoff != self._cutoff:
            self._cutoff = cutoff
            near = sums.imperfect[bisect_left(sums.bad_froms, cutoff - LONGEST_STRETCH_SECONDS) :]
            before = takewhile(lambda sample: sample.bad_from < cutoff, near)
            self._before_cutoff = [
                sample for sample in before if sample.bad_to < cutoff <= sample.end
            ]
        ignored = sum(s.value - self._perfect for s in self._before_cutoff if s.end >= since)
        return sums.window(since, now, ignored)

    def plain(self, now: float) -> Window:
        """Returns the rule's own window, with no stretching."""
        return self._all.window(now - self._policy.window_seconds, now)

    def recent(self, tier: Tier, now: float) -> Window:
        return self._proven.window(now - self._policy.window_seconds, now)

    def quiet_period(self, tier: Tier, now: float) -> QuietPeriod:
        onsets, latest = self._bad[tier]
        last_bad = min(latest[bisect_right(onsets, now)], now)
        # If good calls could close a `record` incident, the cutoff would move and discard its
        # evidence before it could ever rise.
        sources = [self._proven.starts, [] if tier is Tier.RECORD else self._good_calls]
        good = sum(bisect_right(times, now) - bisect_right(times, last_bad) for times in sources)
        return QuietPeriod(now - last_bad, good)

    def run(self, cutoff: float, now: float) -> Window:
        before = bisect_right(self._good_ends, now)
        since = max(cutoff, now - LONGEST_STRETCH_SECONDS, *self._good_ends[before - 1 : before])
        bad = self._all.bad_froms
        first, last = bisect_right(bad, since), bisect_right(bad, now)
        return Window(last - first, last - first, now - bad[first]) if last > first else Window()

    @cached_property
    def _good_ends(self) -> list[float]:
        return sorted(sample.end for sample in self._samples if sample.value == self._perfect)

    def first_bad_at(self, tier: Tier, window: Window, cutoff: float, now: float) -> float | None:
        """Returns when the first bad sample in a window turned bad."""
        counted = (sample for sample in self._all.imperfect if sample.bad_to >= cutoff)
        crossing = (s for s in counted if self._policy.crosses(s.value, tier))
        return next((s.bad_from for s in crossing if s.end >= now - window.seconds - 1e-3), None)

    def change_times(self) -> Iterator[float]:
        """Yields every time at which what the evaluator sees can change."""
        policy = self._policy
        yield from self._good_calls
        for sample in self._samples:
            yield from (sample.start, sample.end, sample.end + policy.window_seconds)
        # A sample's age stops mattering once enough later ones have come to take its place.
        most = max((each.minimum for each in policy.thresholds.values()), default=1)
        for ends, later, seconds in (
            (self._proven.ends, 1, policy.no_data_seconds),
            (self._all.ends, most, LONGEST_STRETCH_SECONDS),
        ):
            for end, replaced_at in zip_longest(ends, ends[later:], fillvalue=math.inf):
                if replaced_at >= end + seconds:
                    yield end + seconds
        for sample in self._all.imperfect:
            yield from (sample.bad_from, sample.bad_to + policy.quiet_seconds)
            yield sample.end + LONGEST_STRETCH_SECONDS


class StreakTimeline(SampleTimeline):
    """The timeline of a count of bad samples in a row, in the order in which they ended."""

    def __init__(self, policy: Policy, samples: Sequence[Sample]) -> None:
        super().__init__(policy, samples)
        good = sorted((sample.end, sample.start) for sample in samples if not sample.value)
        self._latest_starts = list(accumulate((start for _, start in good), max, initial=-math.inf))

    def has_data(self, now: float) -> bool:
        ends = self._all.ends
        return bisect_right(ends, now) > bisect_left(ends, now - self._policy.no_data_seconds)

    def stretched(self, tier: Tier, cutoff: float, now: float) -> Window:
        return self.run(cutoff, now)._replace(samples=1)

    def plain(self, now: float) -> Window:
        return self.stretched(Tier.RECORD, -math.inf, now) if self.has_data(now) else Window()

    def recent(self, tier: Tier, now: float) -> Window:
        """Reports a recovery only after a good call that began after the last bad one ended."""
        bad, started = self._all.bad_froms, self._latest_starts[bisect_right(self._good_ends, now)]
        served_since = started > -math.inf and bisect_right(bad, started) == bisect_right(bad, now)
        return Window(1, 0.0) if served_since else Window()

    def quiet_period(self, tier: Tier, now: float) -> QuietPeriod:
        return QuietPeriod()

    def first_bad_at(self, tier: Tier, window: Window, cutoff: float, now: float) -> float | None:
        return now - window.seconds


class GaugeReading(NamedTuple):
    """A gauge's value for each tier, which holds from `at` until the next reading."""

    at: float
    values: Mapping[Tier, float]  # a tier without data is left out
    unproven: frozenset[Tier] = frozenset()  # the tiers whose value is no evidence of a recovery


class GaugeTimeline:
    """The timeline of a metric that is read as it stands."""

    def __init__(self, policy: Policy, readings: Sequence[GaugeReading]) -> None:
        self._policy = policy
        self._readings = [GaugeReading(-math.inf, {}), *readings]
        self._times = [reading.at for reading in self._readings]

    def has_data(self, now: float) -> bool:
        reading = self._reading_at(now)
        return bool(reading.values) or now - reading.at < self._policy.no_data_seconds

    def stretched(self, tier: Tier, cutoff: float, now: float) -> Window:
        value = self._reading_at(now).values.get(tier)
        return Window() if value is None else Window(1, value)

    def recent(self, tier: Tier, now: float) -> Window:
        return (
            Window() if tier in self._reading_at(now).unproven else self.stretched(tier, now, now)
        )

    def quiet_period(self, tier: Tier, now: float) -> QuietPeriod:
        return QuietPeriod()

    def run(self, cutoff: float, now: float) -> Window:
        return Window()

    def change_times(self) -> Iterator[float]:
        for time in self._times:
            yield from (time, time + self._policy.no_data_seconds)

    def _reading_at(self, now: float) -> GaugeReading:
        return self._readings[bisect_right(self._times, now) - 1]
