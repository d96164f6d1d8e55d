"""Decides what a rule's incident should do next. It does no I/O and reads no clock.

Raising looks at stretched evidence, so that a handful of calls cannot page anyone. Stepping down
looks only at what is recent, or one bad quarter of an hour would keep an incident open all day.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

GOOD_SAMPLES_NEEDED = 3


class Tier(StrEnum):
    RECORD = "record"
    OPS = "ops"
    ONCALL = "oncall"

    @property
    def rank(self) -> int:
        return list(Tier).index(self)


class Reason(StrEnum):
    HEALTHY = "healthy"
    NO_DATA = "no_data"
    BREACHED = "breached"
    NOT_YET_CLEAR = "not_yet_clear"
    HOLDING = "holding"
    RECOVERED = "recovered"
    SWITCHED_OFF = "switched_off"
    BY_HAND = "by_hand"


@dataclass(frozen=True)
class Line:
    threshold: float
    minimum: int


@dataclass(frozen=True)
class Policy:
    """A rule, in the figure's own units: rates are 0 to 1."""

    lines: Mapping[Tier, Line]
    is_rate: bool
    higher_is_worse: bool
    hold_seconds: float
    margin: float  # how far inside a line is well inside, as a share of its distance from perfect

    def badness(self, value: float) -> float:
        """The distance from perfect. Rounded, so that exactly 10% is never a hair over 10%."""
        return round(value if self.higher_is_worse else 1 - value, 9)

    def crosses(self, value: float, tier: Tier) -> bool:
        return self.badness(value) > self.badness(self.lines[tier].threshold)


@dataclass(frozen=True)
class Tally:
    count: int = 0
    total: float = 0.0
    seconds: float = 0.0  # how far back it reaches

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None


@dataclass(frozen=True)
class Readings:
    plain: Tally
    stretched: Mapping[Tier, Tally]
    has_data: bool  # any sample within the rule's no-data time
    # For a quiet line: the latest few samples, and the worst one within the rule's quiet time.
    latest: tuple[float, ...] = ()
    worst_lately: float | None = None


@dataclass(frozen=True)
class Standing:
    """Where an open incident stands."""

    tier: Tier
    calm_since: Mapping[Tier, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Decision:
    standing: Standing | None
    reason: Reason


def judged_value(policy: Policy, tier: Tier, tally: Tally) -> float | None:
    """Samples that are missing from a rate count as healthy. A mean waits for its minimum."""
    missing = max(policy.lines[tier].minimum - tally.count, 0)
    if not missing:
        return tally.mean
    if not policy.is_rate:
        return None
    return (tally.total + (0 if policy.higher_is_worse else missing)) / (tally.count + missing)


def evaluate(policy: Policy, standing: Standing | None, readings: Readings, now: float) -> Decision:
    if not readings.has_data:
        return Decision(None, Reason.NO_DATA)
    breached = _highest([tier for tier in policy.lines if _breached(policy, tier, readings)])
    if breached and (standing is None or breached.rank > standing.tier.rank):
        return Decision(Standing(breached), Reason.BREACHED)
    if standing is None:
        return Decision(None, Reason.HEALTHY)

    reached = [tier for tier in policy.lines if tier.rank <= standing.tier.rank]
    calm_since = {
        tier: standing.calm_since.get(tier, now)
        for tier in reached
        if _well_inside(policy, tier, readings)
    }
    cleared = [tier for tier, since in calm_since.items() if now - since >= policy.hold_seconds]
    tier = _highest([tier for tier in reached if tier not in cleared])
    if tier is standing.tier:
        reason = Reason.HOLDING if tier in calm_since else Reason.NOT_YET_CLEAR
    else:
        reason = Reason.RECOVERED if standing.tier in policy.lines else Reason.SWITCHED_OFF
    return Decision(Standing(tier, calm_since) if tier else None, reason)


def _breached(policy: Policy, tier: Tier, readings: Readings) -> bool:
    value = judged_value(policy, tier, readings.stretched[tier])
    return value is not None and policy.crosses(value, tier)


def _well_inside(policy: Policy, tier: Tier, readings: Readings) -> bool:
    line, plain = policy.lines[tier], readings.plain
    allowed = policy.badness(line.threshold)
    # One good call proves little. A window counts once one bad sample would not cross the line.
    telling = math.ceil(1 / allowed) if policy.is_rate and allowed else 0
    enough = min(line.minimum, max(GOOD_SAMPLES_NEEDED, telling))
    if (
        plain.mean is not None
        and plain.count >= enough
        and policy.badness(plain.mean) <= round(allowed * (1 - policy.margin), 9)
    ):
        return True
    quiet = [*readings.latest, *([] if readings.worst_lately is None else [readings.worst_lately])]
    return len(readings.latest) >= GOOD_SAMPLES_NEEDED and not any(
        policy.crosses(value, tier) for value in quiet
    )


def _highest(tiers: list[Tier]) -> Tier | None:
    return max(tiers, key=lambda tier: tier.rank, default=None)
