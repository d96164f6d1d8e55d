"""Gathers what the evaluator needs to know about one rule, and puts it into words."""

import logging
import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Max

from alerts.core.evaluator import Tally, Tier, judged_value
from alerts.core.series import Level, Levels
from alerts.metrics import gauges
from alerts.metrics.registry import Gauged, Sampled
from alerts.metrics.sampled import blame, latest
from alerts.models import Reading, Rule
from common.formatting import clock, duration, show

logger = logging.getLogger(__name__)

PREVIEW_SPAN = timedelta(days=7)


@dataclass(frozen=True)
class Figure:
    value: float | None
    words: str
    calls_path: str = ""
    samples: int = 0


class _Evidence:
    def __init__(self, rule: Rule, now: datetime) -> None:
        self.rule, self.policy, self.now = rule, rule.policy(), now
        past = rule.incidents.aggregate(at=Max("eased_at")) if rule.pk else {"at": None}
        self.eased_at: datetime | None = past["at"]
        self.floor = self.eased_at.timestamp() if self.eased_at else -math.inf

    def crosses(self, value: float | None, tier: Tier) -> bool:
        return value is not None and self.policy.crosses(value, tier)

    def _limit(self, tier: Tier) -> str:
        threshold = show(self.policy.lines[tier].threshold, self.rule.metric.unit_of(tier))
        return f"alerts at {threshold}" if self.policy.inclusive else f"limit {threshold}"

    def _calls_path(self, since: datetime, figure: str) -> str:
        query = {"figure": figure, "from": int(since.timestamp()), "agent": self.rule.agent_name}
        return "/calls/?" + urlencode({key: value for key, value in query.items() if value})


class FromSamples(_Evidence):
    def __init__(self, rule: Rule, metric: Sampled, now: datetime) -> None:
        super().__init__(rule, now)
        self._metric = metric
        self.readings = latest(metric, rule.agent_name, self.policy, now)

    def plain(self, tier: Tier) -> Figure:
        """Over the rule's window, with no stretching."""
        tally = self.readings.plain(self.now.timestamp())
        words = self._tally(tally)
        if tally.mean is not None and not self._metric.streak:
            words += f" ({show(tally.mean, self._metric.unit)})"
        return Figure(tally.mean, words, samples=tally.samples)

    def judged(self, tier: Tier, in_full: bool = True) -> Figure:
        """Such as "13 of 45 calls disrupted in 5 min (28.9%, limit 20%); 8 on the model leg,
        close 1011; since 02:51 UTC"."""
        metric, now = self._metric, self.now.timestamp()
        tally = self.readings.stretched(tier, self.floor, now)
        value, minimum = judged_value(self.policy, tier, tally), self.policy.lines[tier].minimum
        if (
            tally.seconds < self.policy.window_seconds
            and not metric.streak
            and not self.crosses(value, tier)
        ):
            return self.plain(
                tier
            )  # it has only just eased, and that window would be all but empty
        figures = [] if metric.streak or tally.mean is None else [show(tally.mean, metric.unit)]
        if tally.samples < minimum and value is None:
            figures.append(f"fewer than the minimum of {minimum}")
        elif tally.samples < minimum and value is not None:
            figures.append(f"or {show(value, metric.unit)} over the minimum of {minimum}")
        parts = [f"{self._tally(tally)} ({', '.join([*figures, self._limit(tier)])})"]
        since = self.now - timedelta(seconds=tally.seconds, milliseconds=1)
        if in_full and (began := self.readings.began(tier, tally, self.floor, now)) is not None:
            parts.append(blame(metric, self.rule.agent_name, since, self.eased_at))
            parts.append(f"since {clock(datetime.fromtimestamp(began, UTC), self.now)}")
        return Figure(value, "; ".join(filter(None, parts)), self._calls_path(since, metric.key))

    def lack_of_data(self) -> str:
        span = duration(self.rule.no_data_seconds)
        return f"There have been no {self._metric.noun} to judge by for {span}"

    def _tally(self, tally: Tally) -> str:
        metric = self._metric
        if not tally.samples:
            return f"no {metric.noun} in {duration(tally.seconds or self.rule.no_data_seconds)}"
        if metric.streak and not tally.total:
            return "the last call to end was served"
        words = metric.phrase.format(samples=tally.samples, total=tally.total)
        return words if metric.streak else f"{words} in {duration(tally.seconds)}"


class FromGauges(_Evidence):
    def __init__(self, rule: Rule, metric: Gauged, now: datetime) -> None:
        super().__init__(rule, now)
        look = gauges.Look(now, rule.window_seconds, self.eased_at, rule.agent_name)
        reads = {tier: metric.gauge(tier).read for tier in Tier}
        findings = {read: read(look) for read in set(reads.values())}
        self._found = {tier: found for tier in Tier if (found := findings[reads[tier]])}
        self._last = rule.readings.order_by("at").last() if rule.pk else None
        values = {tier: found.value for tier, found in self._found.items()}
        unproven = frozenset(tier for tier, found in self._found.items() if not found.proven)
        # Without data, what matters is for how long there has been none.
        at = self._last.at if self._last and not (values or self._last.values) else now
        self._level = Level(at.timestamp(), values, unproven)
        self.readings = Levels(self.policy, [self._level])

    def keep(self) -> None:
        """For previews. In whole units, so that a steady figure adds no rows."""
        values = {tier: math.ceil(value) for tier, value in self._level.values.items()}
        unproven, last = sorted(self._level.unproven), self._last
        if last is None or (last.values, last.unproven) != (values, unproven):
            Reading.objects.create(rule=self.rule, at=self.now, values=values, unproven=unproven)
            old = self.rule.readings.filter(at__lt=self.now - PREVIEW_SPAN)
            if newest_old := old.order_by("at").last():  # it holds at the span's start
                old.filter(at__lt=newest_old.at).delete()

    def plain(self, tier: Tier) -> Figure:
        found = self._found.get(tier)
        return Figure(found.value, found.words) if found else Figure(None, "nothing to judge by")

    def judged(self, tier: Tier, in_full: bool = True) -> Figure:
        found = self._found.get(tier)
        if found is None:
            return self.plain(tier)
        words = found.words
        if self.policy.lines[tier].threshold:
            words += f" ({self._limit(tier)})"
        since = f"since {clock(found.since, self.now)}" if found.since and in_full else ""
        path = self._calls_path(found.since or self.now, "")
        return Figure(
            found.value,
            "; ".join(filter(None, [words, found.detail, since])),
            f"/calls/{found.call_sid}/" if found.call_sid else path,
        )

    def lack_of_data(self) -> str:
        return f"There has been nothing to judge by for {duration(self.rule.no_data_seconds)}"


Evidence = FromSamples | FromGauges


def gather(rule: Rule, now: datetime) -> Evidence:
    metric = rule.metric
    if isinstance(metric, Sampled):
        return FromSamples(rule, metric, now)
    return FromGauges(rule, metric, now)


def for_display(rule: Rule, now: datetime) -> dict[Tier, Figure]:
    """A rule that cannot be read must still be there to be switched off."""
    try:
        with transaction.atomic():
            evidence = gather(rule, now)
            return {tier: evidence.plain(tier) for tier in Tier}
    except (OperationalError, InterfaceError):
        raise
    except Exception:
        logger.exception("Could not read the rule %s", rule.key)
        return dict.fromkeys(Tier, Figure(None, "could not be read"))
