"""Decides what a rule's incident should do next.

Raising looks at stretched evidence, so that a handful of calls cannot page anyone. Stepping down
looks only at what is recent, or one bad quarter of an hour would keep an incident open all day.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

GOOD_SAMPLES_NEEDED = 3


class Tier(StrEnum):
    RECORD = "record"
    OPS = "ops"
    ONCALL = "oncall"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @classmethod
    def is_known(cls, stored: str) -> bool:
        """The database may hold a tier that only a newer release has."""
        return stored in _RANKS

    @classmethod
    def read(cls, stored: str) -> "Tier":
        """Takes a tier that is not known for the gravest, so that it is never played down."""
        return cls(stored) if cls.is_known(stored) else cls.ONCALL


_RANKS = {tier: rank for rank, tier in enumerate(Tier)}


class Reason(StrEnum):
    HEALTHY = "healthy"
    NO_DATA = "no_data"
    BREACHED = "breached"
    NOT_YET_CLEAR = "not_yet_clear"
    MENDING = "mending"
    HOLDING = "holding"
    RECOVERED = "recovered"
    SWITCHED_OFF = "switched_off"
    BY_HAND = "by_hand"


@dataclass(frozen=True)
class Threshold:
    threshold: float
    minimum: int


@dataclass(frozen=True)
class Policy:
    """A rule, in the figure's own units: rates are 0 to 1."""

    lines: Mapping[Tier, Threshold]
    is_rate: bool
    higher_is_worse: bool
    hold_seconds: float
    margin: float  # how far inside a line is well inside, as a share of its distance from perfect
    window_seconds: float
    quiet_seconds: float
    no_data_seconds: float
    inclusive: bool = False  # a count of three reaches a line at three

    def badness(self, value: float) -> float:
        """The distance from perfect. Rounded, so that exactly 10% is never a hair over 10%."""
        return round(value if self.higher_is_worse else 1 - value, 9)

    def crosses(self, value: float, tier: Tier) -> bool:
        excess = self.badness(value) - self.badness(self.lines[tier].threshold)
        return excess >= 0 if self.inclusive else excess > 0


class Tally(NamedTuple):
    samples: int = 0
    total: float = 0.0
    seconds: float = 0.0  # how far back it reaches

    @property
    def mean(self) -> float | None:
        return self.total / self.samples if self.samples else None


class Lull(NamedTuple):
    """The time since the last bad sample, and the good ones in it."""

    seconds: float = 0.0
    good: int = 0


class Readings(Protocol):
    """The evidence as it stood at a given time. Each tier may have a figure of its own."""

    def has_data(self, now: float) -> bool: ...

    def stretched(self, tier: Tier, floor: float, now: float) -> Tally:
        """The window, made long enough for the tier's minimum. No trouble before `floor` counts."""

    def recent(self, tier: Tier, now: float) -> Tally:
        """The plain window, less any sample that looks good and proves nothing."""

    def lull(self, tier: Tier, now: float) -> Lull: ...


@dataclass(frozen=True)
class Standing:
    """Where an open incident stands."""

    tier: Tier
    peak: Tier
    calm_since: Mapping[Tier, float] = field(default_factory=dict)


class Decision(NamedTuple):
    standing: Standing | None
    reason: Reason
    eased: bool = False  # what came before now is never held against the rule again


def judged_value(policy: Policy, tier: Tier, tally: Tally) -> float | None:
    """Samples that are missing from a rate count as healthy. A mean waits for its minimum."""
    missing = max(policy.lines[tier].minimum - tally.samples, 0)
    if not missing:
        return tally.mean
    if not policy.is_rate:
        return None
    return (tally.total + (0 if policy.higher_is_worse else missing)) / (tally.samples + missing)


def evaluate(
    policy: Policy, standing: Standing | None, readings: Readings, floor: float, now: float
) -> Decision:
    """`floor` is when the rule last eased."""
    if not readings.has_data(now):
        # An incident that lapses before anyone was told has settled nothing. Keeping its evidence
        # is what lets a line with one call an hour, all failing, reach on-call.
        return Decision(None, Reason.NO_DATA, bool(standing and standing.peak is not Tier.RECORD))
    above = [tier for tier in policy.lines if not standing or tier.rank > standing.tier.rank]
    if breached := highest(t for t in above if _breached(policy, t, readings, floor, now)):
        peak = highest([breached, standing.peak]) if standing else None
        return Decision(Standing(breached, peak or breached), Reason.BREACHED)
    if standing is None:
        return Decision(None, Reason.HEALTHY)

    reached = [tier for tier in policy.lines if tier not in above]
    calm_since = {
        tier: standing.calm_since.get(tier, now)
        for tier in reached
        if _well_inside(policy, tier, readings, now)
    }
    cleared = [tier for tier, since in calm_since.items() if now - since >= policy.hold_seconds]
    tier = highest(tier for tier in reached if tier not in cleared)
    after = Standing(tier, standing.peak, calm_since) if tier else None
    if tier is not standing.tier:
        reason = Reason.RECOVERED if standing.tier in policy.lines else Reason.SWITCHED_OFF
        return Decision(after, reason, eased=True)
    if tier in calm_since:
        return Decision(after, Reason.HOLDING)
    mending = _is_quiet(readings.lull(standing.tier, now), policy.window_seconds)
    return Decision(after, Reason.MENDING if mending else Reason.NOT_YET_CLEAR)


def highest(tiers: Iterable[Tier]) -> Tier | None:
    return max(tiers, key=_RANKS.__getitem__, default=None)


def _breached(policy: Policy, tier: Tier, readings: Readings, floor: float, now: float) -> bool:
    value = judged_value(policy, tier, readings.stretched(tier, floor, now))
    return value is not None and policy.crosses(value, tier)


def _well_inside(policy: Policy, tier: Tier, readings: Readings, now: float) -> bool:
    line, recent = policy.lines[tier], readings.recent(tier, now)
    allowed = policy.badness(line.threshold)
    # One good call proves little. A window counts once one bad sample would not cross the line.
    telling = math.ceil(1 / allowed) if policy.is_rate and allowed else 0
    enough = min(line.minimum, max(GOOD_SAMPLES_NEEDED, telling))
    return (
        recent.mean is not None
        and recent.samples >= enough
        and policy.badness(recent.mean) <= round(allowed * (1 - policy.margin), 9)
        and not policy.crosses(recent.mean, tier)
    ) or _is_quiet(readings.lull(tier, now), policy.quiet_seconds)


def _is_quiet(lull: Lull, seconds: float) -> bool:
    return lull.good >= GOOD_SAMPLES_NEEDED and lull.seconds >= seconds
