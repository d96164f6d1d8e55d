"""Figures that are read as they stand, most of them from the nodes' heartbeats."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from django.apps import apps

from alerts.core.evaluator import Tier
from bridge import causes
from bridge.runtime.conditions import Condition, Kind
from common.formatting import duration, show
from monitoring.figures.current import BYTES_PER_MB
from monitoring.models import Node, Outage, Routine

EVALUATION = "alerts"  # the name of its `Routine`


@dataclass(frozen=True)
class Finding:
    value: float
    words: str
    since: datetime | None = None
    proven: bool = True  # false where a value inside the line is no sign of a recovery
    detail: str = ""
    call_sid: str = ""


@dataclass(frozen=True)
class Look:
    """What a gauge is asked about."""

    now: datetime
    window_seconds: float
    eased_at: datetime | None
    agent_name: str | None

    @property
    def window_start(self) -> datetime:
        return self.now - timedelta(seconds=self.window_seconds)

    @property
    def since(self) -> datetime:
        return max(self.window_start, self.eased_at or self.window_start)

    @cached_property
    def live_nodes(self) -> list[Node]:
        return list(Node.live(self.now))

    def conditions(self, kind: Kind, nodes: Iterable[Node]) -> list[Condition]:
        """The oldest first."""
        found = (
            Condition(kind, fields["since"], fields["agent_name"], fields["detail"])
            for node in nodes
            for fields in node.conditions
            if fields["kind"] == kind and self.agent_name in (None, fields["agent_name"])
        )
        return sorted(found, key=lambda condition: condition.since)


def heap(look: Look) -> Finding | None:
    largest = max(look.live_nodes, key=lambda node: node.heap_bytes, default=None)
    if largest is None:
        return None
    heap_mb = largest.heap_bytes / BYTES_PER_MB
    return Finding(heap_mb, f"{show(heap_mb, 'MB')} on {largest.name}, the largest live node")


def session_overdue(look: Look) -> Finding | None:
    words = "a session is {time} past its reset time"
    return _lasting(look, Kind.OVERDUE, words, "no session is past its reset time")


def provider_refused(look: Look) -> Finding | None:
    return _lasting(look, Kind.REFUSED, "{agents} refused for {time}", "none is refused")


def first_provider_down(look: Look) -> Finding | None:
    words = "the first has been down for {time}, and the fallback serves {agents}"
    if look.conditions(Kind.ALL_DOWN, look.live_nodes) and not look.conditions(
        Kind.FIRST_DOWN, look.live_nodes
    ):
        return Finding(0, "no provider answers", proven=False)
    return _lasting(look, Kind.FIRST_DOWN, words, "no call depends on the fallback")


def every_provider_down(look: Look) -> Finding | None:
    words = "none has answered for {time}, so {agents} cannot take calls"
    return _lasting(look, Kind.ALL_DOWN, words, "a provider answers")


def rate_limited_calls(look: Look) -> Finding:
    """A provider limits either responses or, with HTTP 429, new sessions."""
    outages = Outage.objects.filter(
        cause__in=[causes.RATE_LIMITED, causes.http(429)], started_at__range=(look.since, look.now)
    )
    if look.agent_name is not None:
        outages = outages.filter(call__agent_name=look.agent_name)
    span, first = duration(look.window_seconds), outages.order_by("started_at").first()
    if first is None:
        return Finding(0, f"no call has met a rate limit in {span}")
    calls = outages.values("call").distinct().count()
    words = f"the provider's rate limit held up {show(calls, 'calls')} in {span}"
    return Finding(calls, words, first.started_at, call_sid=first.call_id)


def vanished_nodes(look: Look) -> Finding:
    lost = [
        node
        for node in Node.objects.filter(lost_at__gt=look.since).order_by("as_of")
        if node.lost_at and node.as_of < node.lost_at
    ]
    if not lost:
        return Finding(0, f"none has vanished in {duration(look.window_seconds)}")
    names = _few([node.name for node in lost])
    return Finding(len(lost), f"{names} vanished without a clean exit", lost[0].as_of)


def no_node_ready(look: Look) -> Finding | None:
    if ready := sum(node.ready for node in look.live_nodes):
        return Finding(0, f"{show(ready, 'nodes')} ready")
    routine = Routine.objects.filter(name=EVALUATION).first()
    latest = list(Node.objects.order_by("-as_of")[:100])
    if not latest or not routine or routine.ran_at < look.now - Routine.LONGEST_GAP:
        return None
    # No heartbeat is stored while Postgres is away, so only time that it was not counts.
    times = (node.as_of if node.ready else node.ready_at for node in latest)
    since = max([routine.unbroken_since, *filter(None, times)])
    seconds = (look.now - since).total_seconds()
    return Finding(seconds, f"none has been ready for {duration(seconds)}", since, proven=False)


def bad_signatures(look: Look) -> Finding | None:
    nodes = list(Node.objects.filter(as_of__gte=look.since))
    span = duration(look.window_seconds)
    if Node.objects.filter(signed_at__gte=look.window_start).exists():
        return Finding(0, f"a webhook has had a good signature within {span}")
    bad = _since(look, look.conditions(Kind.BAD_SIGNATURE, nodes))
    if not bad:
        return None
    words = f"{show(len(bad), 'bad signatures')} and no good one in {span}"
    return Finding(len(bad), words, _time(bad[0].since), proven=False)


def records_dropped(look: Look) -> Finding | None:
    nodes = list(Node.objects.filter(as_of__gte=look.since))
    dropping = [node for node in nodes if _since(look, look.conditions(Kind.DROPPED, [node]))]
    if not dropping:
        return Finding(0, f"none in {duration(look.window_seconds)}") if look.live_nodes else None
    records = sum(node.records_dropped for node in dropping)
    names = _few([node.name for node in dropping])
    return Finding(records, f"{names} could not keep {show(records, 'records')}")


def last_evaluation(look: Look) -> Finding | None:
    routine = Routine.objects.filter(name=EVALUATION).first()
    if routine is None:
        return None
    seconds = max((look.now - routine.ran_at).total_seconds(), 0.0)
    return Finding(seconds, f"the rules were last evaluated {duration(seconds)} ago")


def failing_destinations(look: Look) -> Finding:
    failing = [each for each in _destinations() if each.is_failing(look.window_start)]
    if not failing:
        return Finding(0, "none is failing")
    words = "; ".join(
        f"{each} ({each.get_audience_display()}) is not being told: {each.error}"
        for each in failing[:3]
    )
    return Finding(len(failing), words, min(each.failing_since for each in failing))


def ops_cut_off(look: Look) -> Finding:
    """Then ops cannot be the one to hear of it."""
    destinations = _destinations()
    broken = [each for each in destinations if each.gave_up]
    if not broken or any(each.audience == Tier.OPS and not each.gave_up for each in destinations):
        return Finding(0, "nothing has failed that ops cannot be told of")
    words = (
        f"messages to {_few([each.name for each in broken])} fail for good, and ops cannot be told"
    )
    return Finding(len(broken), words, broken[0].failing_since, detail=broken[0].error)


def _destinations() -> list[Any]:
    # By name, because the models import the metrics.
    return list(apps.get_model("alerts", "Destination").in_use())


def _lasting(look: Look, kind: Kind, words: str, if_none: str) -> Finding | None:
    """For how many seconds the oldest such condition has lasted, on any node."""
    if not look.live_nodes:
        return None
    found = look.conditions(kind, look.live_nodes)
    if not found:
        return Finding(0, if_none)
    oldest = found[0]
    seconds = max(look.now.timestamp() - oldest.since, 0.001)
    agents = _few([condition.agent_name for condition in found])
    return Finding(
        seconds,
        words.format(time=duration(seconds), agents=agents),
        _time(oldest.since),
        proven=False,
        detail="" if kind is Kind.OVERDUE else oldest.detail,
        call_sid=oldest.detail if kind is Kind.OVERDUE else "",
    )


def _since(look: Look, conditions: list[Condition]) -> list[Condition]:
    return [condition for condition in conditions if condition.since > look.since.timestamp()]


def _few(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
