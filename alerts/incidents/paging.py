"""Keeps each incident's acknowledgement, silence and group up to date, and queues its messages.

On-call is paged for an incident group: an incident at `oncall`, and the incidents that have joined
it. The field `Incident.page` points to the group's first incident. Each change made here is noted
in the incident's history, with its reason.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from operator import attrgetter

from django.db.models import Prefetch, Q

from alerts.core.evaluator import Tier
from alerts.delivery import queue
from alerts.incidents import announcing, parts
from alerts.incidents.batch import Batch
from alerts.metrics.registry import TEST_CALL, GaugeMetric
from alerts.models import Destination, Incident, Rule, Silence
from common.formatting import clock
from monitoring.figures.definitions import UNSERVED
from monitoring.problems import Problem

# Incidents about calls that reach `oncall` this close together are one failure, whatever their
# agents. The longer time is for those with the same cause, and for one about all agents.
AT_ONCE = timedelta(minutes=1)
SPREADS_WITHIN = timedelta(minutes=10)

_ACKNOWLEDGEMENT = ("acknowledged_by", "acknowledged_at", "acknowledged_until")
_KEPT_HERE = (
    "page_id",
    "silenced",
    "unheard_since",
    "why_unpaged",
    "announced_at",
    "announced_with_id",
    *_ACKNOWLEDGEMENT,
)
_NO_DESTINATION = "On-call has no destination, so nobody can be paged."


def bring_up_to_date(now: datetime) -> None:
    """Updates every unsettled incident, and queues the messages that are due.

    The caller must hold the incidents' lock. An open incident that only a newer release knows is
    left unchanged, but still counts as a member of its group.
    """
    parts.close_with_their_wholes(now)
    silences = list(Silence.in_force(now))
    incidents = _load(silences)
    if not incidents:
        return
    destinations = [each for each in Destination.objects.all() if each.is_addressable]
    firing = [incident for incident in incidents if not incident.resolved_at and incident.is_known]
    unknown = [each for each in incidents if not each.resolved_at and not each.is_known]
    state_of, by_id = attrgetter(*_KEPT_HERE), {each.pk: each for each in incidents}
    before = {incident.pk: state_of(incident) for incident in firing}
    for incident in firing:
        _expire_acknowledgement(incident, now)
        _apply_silences(incident, silences, now)
    whole = sorted((each for each in firing if not each.part_of_id), key=_paging_order)
    for incident in whole:
        if incident.tier == Tier.ONCALL:
            _assign_group(incident, by_id, now)
            _note_if_no_destination(incident, destinations, now)
        attended = incident.acknowledged_at or incident.silenced
        incident.unheard_since = None if attended else incident.unheard_since or now
    announcing.announce(whole, by_id, now)
    changed = Batch(now)
    for incident in firing:
        if state_of(incident) != before[incident.pk]:
            changed.add(incident)
    changed.store()
    _queue_messages(incidents, [*whole, *unknown], destinations, now)


def _load(silences: Sequence[Silence]) -> list[Incident]:
    """Returns the unsettled incidents, without the hundreds of parts for which nothing is to do."""
    idle = Q(part_of__isnull=False, resolved_at=None, acknowledged_at=None, silenced=False)
    if names := [each.agent.name for each in silences if each.agent]:
        idle &= ~Q(
            id__in=Incident.objects.filter(
                Q(for_agent__in=names) | Q(rule__agent__name__in=names), resolved_at=None
            )
        )
    rules = Prefetch("rule", Rule.objects.select_related("agent"))
    unsettled = Incident.objects.filter(settled=False).exclude(idle)
    return list(unsettled.prefetch_related(rules).order_by("id"))


def _paging_order(incident: Incident) -> tuple[bool, ...]:
    """Puts all agents before one, so that one can join their group, and causes before symptoms."""
    is_gauge = isinstance(incident.rule.metric, GaugeMetric)
    return bool(incident.agent_name), not is_gauge, incident.rule.key == UNSERVED.key


def _queue_messages(
    incidents: Sequence[Incident],
    firing: Sequence[Incident],
    destinations: Sequence[Destination],
    now: datetime,
) -> None:
    """Queues each incident's messages, and settles those that have nothing more to say."""
    groups: dict[int | None, list[Incident]] = defaultdict(list)
    companions: dict[int | None, list[Incident]] = defaultdict(list)
    for each in firing:
        groups[each.page_id].append(each)
        companions[each.announced_with_id].append(each)
    last, settled = queue.last_deliveries(incidents), []
    for incident in incidents:
        group, others = groups[incident.pk], companions[incident.pk]
        if incident.resolved_at or any(each.is_known for each in (incident, *group)):
            queue.queue_messages(incident, group, others, last[incident.pk], destinations, now)
        if incident.resolved_at and not group and not others:
            settled.append(incident.pk)
    Incident.objects.filter(id__in=settled).update(settled=True)


def _expire_acknowledgement(incident: Incident, now: datetime) -> None:
    if incident.acknowledged_until and incident.acknowledged_until <= now:
        words = f"{incident.acknowledged_by}'s acknowledgement has expired."
        incident.note("acknowledgement_expired", words, now)
        incident.clear_acknowledgement()


def _apply_silences(incident: Incident, silences: Sequence[Silence], now: datetime) -> None:
    silence = next((each for each in silences if each.covers(incident)), None)
    if silence:
        words = (
            f"Silenced by {silence.author} until {clock(silence.ends_at, now)}: {silence.reason}"
        )
        if incident.tier == Tier.ONCALL and not incident.page_id:
            incident.why_unpaged = words
        if not incident.silenced:
            incident.note("silenced", words, now)
    elif incident.silenced:
        incident.note("silence_ended", "Its silence has ended.", now)
    incident.silenced = silence is not None


def _assign_group(incident: Incident, by_id: Mapping[int, Incident], now: datetime) -> None:
    """Puts an incident that is neither silenced nor grouped in a group, or starts one."""
    if incident.page_id or incident.silenced:
        return
    members = [each for each in by_id.values() if each.page_id and each is not incident]
    member = _member_to_join(incident, members, now)
    if member is None or member.page_id is None:
        incident.page_id = incident.pk
        return
    first = by_id[member.page_id]
    group = [each for each in members if each.page_id == first.pk]
    _page_again_if_new_failure(first, group, incident, now)
    incident.page_id = first.pk
    incident.acknowledge(member.acknowledged_by, member.acknowledged_at, member.acknowledged_until)
    words = f"It joined the group of incident {first.pk}, {first.title}, so only ops is told."
    incident.why_unpaged = words
    incident.note("joined", words, now)
    if first is not incident:
        first.note("was_joined", f"{incident} joined this incident's group.", now)


def _note_if_no_destination(
    incident: Incident, destinations: Sequence[Destination], now: datetime
) -> None:
    """Records, on a group's first incident, whether on-call lacks a destination."""
    if incident.page_id == incident.pk:
        reachable = any(each.audience == Tier.ONCALL and each.enabled for each in destinations)
        if not reachable and incident.why_unpaged != _NO_DESTINATION:
            incident.note("no_destination", _NO_DESTINATION, now)
        incident.why_unpaged = "" if reachable else _NO_DESTINATION


def _page_again_if_new_failure(
    first: Incident, group: Sequence[Incident], joining: Incident, now: datetime
) -> None:
    """Voids a group's acknowledgement if an incident joins it after the worst seemed to be over.

    Whoever acknowledged may be asleep again. The worst seems over if every member is recovering.
    It also does if some have left, and the new incident is about an agent that none of the rest
    is about, as when one line stays dead after an outage.
    """
    if not all(each.acknowledged_at for each in group):
        return
    is_another_agent = joining.agent_name not in {None, *(each.agent_name for each in group)}
    one_has_left = first.all_clear is not None
    if all(each.is_recovering for each in group) or (one_has_left and is_another_agent):
        for each in group:
            words = f"The acknowledgement is void: this was easing when {joining} joined."
            each.note("acknowledgement_void", words, now)
            each.clear_acknowledgement()


def _member_to_join(
    incident: Incident, members: Sequence[Incident], now: datetime
) -> Incident | None:
    """Returns a present member of a group that `incident` can join.

    The group that `incident` itself began comes first. In any other, the member must not be
    silenced, or a silence on one rule would hide every other rule. Nor may the group have another
    kind of fault: a booking service can be down for hours, and must not hide a dead line.
    """
    if own := next((each for each in members if each.page_id == incident.pk), None):
        return own
    with_a_tool = {each.page_id for each in members if each.tool_name}
    fault = _at_fault(incident)
    unrelated = {each.page_id for each in members if fault and _at_fault(each) not in (None, fault)}
    for member in members:
        if member.silenced or not (_can_be_grouped(incident) and _can_be_grouped(member)):
            continue
        if member.page_id in unrelated:
            continue
        if (
            _covers(member, incident)
            or _is_unserved_by(incident, member)
            or (_is_unserved_by(member, incident) and member.page_id not in with_a_tool)
            or _came_together(incident, member, now)
        ):
            return member
    return None


def _at_fault(incident: Incident) -> str | None:
    """Returns whether a tool, a transfer or the calls' connections are at fault, if that is known.

    A test call can fail, and a caller can give up waiting, for more than one of them.
    """
    if incident.rule.key == TEST_CALL or incident.blamed == Problem.GAVE_UP:
        return None
    if incident.tool_name or incident.blamed == Problem.TOOL_FAILED:
        return "tool"
    return "transfer" if incident.blamed == Problem.TRANSFER_UNANSWERED else "connection"


def _covers(member: Incident, incident: Incident) -> bool:
    """Returns whether a member is about the same agent and tool as an incident, or about more."""
    is_wide_enough = member.agent_name in (None, incident.agent_name)
    return is_wide_enough and member.tool_name in ("", incident.tool_name)


def _is_unserved_by(unserved: Incident, tool: Incident) -> bool:
    """Returns whether one incident is about callers who were failed by the other's tool."""
    agents = {unserved.agent_name, tool.agent_name} - {None}
    return bool(tool.tool_name) and unserved.blamed == Problem.TOOL_FAILED and len(agents) < 2


def _came_together(incident: Incident, member: Incident, now: datetime) -> bool:
    """Returns whether an incident looks like the same failure as a member, reaching more agents."""
    if not (member.raised_at and member.rule.metric.per_agent and incident.rule.metric.per_agent):
        return False
    same_cause = bool(incident.blamed) and incident.blamed == member.blamed
    spreads = same_cause or not incident.subject.is_narrow
    return now - member.raised_at <= (SPREADS_WITHIN if spreads else AT_ONCE)


def _can_be_grouped(incident: Incident) -> bool:
    return incident.is_known and incident.rule.metric.can_be_grouped
