"""Keeps each incident's acknowledgement, silence and group up to date, and queues its messages.

On-call is paged for an incident group: an incident at `oncall`, and the incidents that have joined
it. The field `Incident.page` points to the group's first incident. Each change made here is noted
in the incident's history, with its reason.
"""

from collections.abc import Sequence
from datetime import datetime

from alerts.core.evaluator import Tier
from alerts.delivery import payload
from alerts.delivery.queue import queue_messages
from alerts.metrics.registry import GaugeMetric
from alerts.models import Destination, Incident, Silence
from common.formatting import clock

_ACKNOWLEDGEMENT = ("acknowledged_by", "acknowledged_at", "acknowledged_until")
_NO_DESTINATION = "On-call has no destination, so nobody can be paged."


def after_tier_change(incident: Incident, rose: bool, now: datetime) -> None:
    """Updates the group and the acknowledgement of an incident whose tier has just changed."""
    if incident.page_id and (incident.resolved_at or incident.tier != Tier.ONCALL):
        Incident.objects.filter(id=incident.page_id).update(all_clear=payload.ending(incident))
        incident.page = None
    # A rise voids the acknowledgement, unless the incident is only rejoining a group that it began
    # and that other incidents have kept open.
    if rose and not incident.members.exists():
        if incident.acknowledged_at:
            words = f"{incident.acknowledged_by}'s acknowledgement is void: the tier has risen."
            incident.note("acknowledgement_void", words, now)
        incident.clear_acknowledgement()
        incident.unheard_since = None
    incident.save(update_fields=["page", "unheard_since", *_ACKNOWLEDGEMENT])


def bring_up_to_date(now: datetime) -> None:
    """Updates every unsettled incident, and queues the messages that are due.

    The caller must hold the incidents' lock. An open incident that only a newer release knows is
    left unchanged, but still counts as a member of its group.
    """
    unsettled = Incident.objects.filter(settled=False)
    incidents = list(unsettled.select_related("rule__agent").order_by("id"))
    if not incidents:
        return
    silences = list(Silence.in_force(now))
    destinations = [each for each in Destination.objects.all() if each.is_addressable]
    firing = [incident for incident in incidents if not incident.resolved_at and incident.is_known]
    unknown = [each for each in incidents if not each.resolved_at and not each.is_known]
    for incident in firing:
        _expire_acknowledgement(incident, now)
        _apply_silences(incident, silences, now)
    # Rules for all agents come first, so that the rules for one agent can join their groups. Next,
    # gauges come before sampled metrics, so that a group begins with a cause and not its symptom.
    firing.sort(
        key=lambda each: (bool(each.rule.agent), not isinstance(each.rule.metric, GaugeMetric))
    )
    for incident in firing:
        if incident.tier == Tier.ONCALL:
            _assign_group(incident, incidents, now)
            _note_if_no_destination(incident, destinations, now)
        attended = incident.acknowledged_at or incident.silenced
        incident.unheard_since = None if attended else incident.unheard_since or now
        incident.save(
            update_fields=["page", "silenced", "unheard_since", "why_unpaged", *_ACKNOWLEDGEMENT]
        )
    for incident in incidents:
        group = [each for each in (*firing, *unknown) if each.page_id == incident.pk]
        if incident.resolved_at or any(each.is_known for each in (incident, *group)):
            queue_messages(incident, group, destinations, now)
        if incident.resolved_at and not group:
            Incident.objects.filter(id=incident.pk).update(settled=True)


def _expire_acknowledgement(incident: Incident, now: datetime) -> None:
    if incident.acknowledged_until and incident.acknowledged_until <= now:
        words = f"{incident.acknowledged_by}'s acknowledgement has expired."
        incident.note("acknowledgement_expired", words, now)
        incident.clear_acknowledgement()


def _apply_silences(incident: Incident, silences: Sequence[Silence], now: datetime) -> None:
    silence = next((each for each in silences if each.covers(incident.rule)), None)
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


def _assign_group(incident: Incident, incidents: Sequence[Incident], now: datetime) -> None:
    """Puts an incident that is neither silenced nor grouped in a group, or starts one."""
    if incident.page_id or incident.silenced:
        return
    found = _group_to_join(incident, incidents)
    if found is None:
        incident.page_id = incident.pk
        return
    first, member = found
    _page_again_if_recovering([e for e in incidents if e.page_id == first.pk], incident, now)
    incident.page_id = first.pk
    incident.acknowledge(member.acknowledged_by, member.acknowledged_at, member.acknowledged_until)
    words = f"It joined the group of incident {first.pk}, {first.rule}, so only ops is told."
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


def _page_again_if_recovering(group: Sequence[Incident], joining: Incident, now: datetime) -> None:
    """Voids a group's acknowledgement if all its members were recovering when another joined.

    The joining incident is then a new failure, and whoever acknowledged may be asleep again.
    """
    if all(each.acknowledged_at and each.is_recovering for each in group):
        for each in group:
            words = f"The acknowledgement is void: this looked well again when {joining} joined."
            each.note("acknowledgement_void", words, now)
            each.clear_acknowledgement()
            each.save(update_fields=_ACKNOWLEDGEMENT)


def _group_to_join(
    incident: Incident, incidents: Sequence[Incident]
) -> tuple[Incident, Incident] | None:
    """Returns the first incident and a present member of a group that `incident` can join.

    The group that `incident` itself began comes first. Any other group needs a member whose rule
    covers the same agents or more. That member must not be silenced, or a silence on one rule
    would hide every other rule.
    """
    by_id = {each.pk: each for each in incidents}
    members = [each for each in incidents if each.page_id and each is not incident]
    members.sort(key=lambda member: member.page_id != incident.pk)
    for member in members:
        wide_enough = member.rule.agent_id in (None, incident.rule.agent_id)
        joinable = _can_be_grouped(incident) and _can_be_grouped(member) and not member.silenced
        if member.page_id and (member.page_id == incident.pk or (wide_enough and joinable)):
            return by_id[member.page_id], member
    return None


def _can_be_grouped(incident: Incident) -> bool:
    return incident.is_known and incident.rule.metric.can_be_grouped
