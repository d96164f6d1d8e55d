"""Keeps each incident's acknowledgement, silence and page up to date, and notes the reasons.

A page is what on-call is woken for: an incident at `oncall`, and those that have joined it.
"""

from collections.abc import Sequence
from datetime import datetime

from alerts.core.evaluator import Tier
from alerts.delivery import queue
from alerts.metrics.registry import Gauged
from alerts.models import Destination, Incident, Silence
from common.formatting import clock


def after_move(incident: Incident, rose: bool, now: datetime) -> None:
    if incident.page_id and (incident.resolved_at or incident.tier != Tier.ONCALL):
        ending = {name: getattr(incident, name) for name in queue.ALL_CLEAR_FIELDS}
        Incident.objects.filter(id=incident.page_id).update(all_clear=ending)
        incident.page = None
    # An incident that comes back to a page of its own which never ended is joining it again.
    if rose and not incident.members.exists():
        if incident.acknowledged_at:
            words = f"{incident.acknowledged_by}'s acknowledgement is void: the tier has risen."
            incident.note("acknowledgement_void", words, now)
        incident.acknowledge("", None, None)
        incident.unheard_since = None
    incident.save(update_fields=["page", "unheard_since", *_ACKNOWLEDGEMENT])


def bring_up_to_date(now: datetime) -> None:
    """Needs the lock. An open incident of a newer release is left as it is, but still counts as
    part of any page that it shares with others."""
    unsettled = Incident.objects.filter(settled=False)
    incidents = list(unsettled.select_related("rule__agent").order_by("id"))
    if not incidents:
        return
    silences, destinations = (
        list(Silence.in_force(now)),
        [d for d in Destination.objects.all() if d.is_known and d.address.url],
    )
    firing = [incident for incident in incidents if not incident.resolved_at and incident.is_known]
    unknown = [each for each in incidents if not each.resolved_at and not each.is_known]
    for incident in firing:
        _lapse(incident, now)
        _silence(incident, silences, now)
    # The widest first, so that others can join it. Then a cause before its symptoms.
    firing.sort(key=lambda each: (bool(each.rule.agent), not isinstance(each.rule.metric, Gauged)))
    for incident in firing:
        if incident.tier == Tier.ONCALL:
            _page(incident, incidents, destinations, now)
        heard = incident.acknowledged_at or incident.silenced
        incident.unheard_since = None if heard else incident.unheard_since or now
        incident.save(
            update_fields=["page", "silenced", "unheard_since", "why_unpaged", *_ACKNOWLEDGEMENT]
        )
    for incident in incidents:
        members = [each for each in (*firing, *unknown) if each.page_id == incident.pk]
        if incident.resolved_at or any(each.is_known for each in (incident, *members)):
            queue.queue(incident, members, destinations, now)
        if incident.resolved_at and not members:
            Incident.objects.filter(id=incident.pk).update(settled=True)


_ACKNOWLEDGEMENT = ("acknowledged_by", "acknowledged_at", "acknowledged_until")


def _lapse(incident: Incident, now: datetime) -> None:
    if incident.acknowledged_until and incident.acknowledged_until <= now:
        words = f"{incident.acknowledged_by}'s acknowledgement has expired."
        incident.note("acknowledgement_expired", words, now)
        incident.acknowledge("", None, None)


def _silence(incident: Incident, silences: Sequence[Silence], now: datetime) -> None:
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


def _page(
    incident: Incident,
    incidents: Sequence[Incident],
    destinations: Sequence[Destination],
    now: datetime,
) -> None:
    if not (incident.page_id or incident.silenced):
        if found := _page_to_join(incident, incidents):
            first, member = found
            _wake_if_over([each for each in incidents if each.page_id == first.pk], incident, now)
            incident.page_id = first.pk
            incident.acknowledge(*(getattr(member, name) for name in _ACKNOWLEDGEMENT))
            words = (
                f"It joined the page for incident {first.pk}, {first.rule}, so only ops is told."
            )
            incident.why_unpaged = words
            incident.note("joined", words, now)
            if first is not incident:
                first.note("was_joined", f"{incident} joined this page.", now)
        else:
            incident.page_id = incident.pk
    if incident.page_id == incident.pk:
        reachable = any(each.audience == Tier.ONCALL and each.enabled for each in destinations)
        if not reachable and incident.why_unpaged != _NOWHERE:
            incident.note("no_destination", _NOWHERE, now)
        incident.why_unpaged = "" if reachable else _NOWHERE


_NOWHERE = "On-call has no destination, so nobody can be paged."


def _wake_if_over(members: Sequence[Incident], joining: Incident, now: datetime) -> None:
    """Whoever acknowledged a failure that has passed may be asleep again, and this is a new one."""
    if all(each.acknowledged_at and each.is_recovering for each in members):
        for each in members:
            words = f"The acknowledgement is void: this looked well again when {joining} joined."
            each.note("acknowledgement_void", words, now)
            each.acknowledge("", None, None)
            each.save(update_fields=_ACKNOWLEDGEMENT)


def _page_to_join(
    incident: Incident, incidents: Sequence[Incident]
) -> tuple[Incident, Incident] | None:
    """The page's first incident, and one that is in it now. A silenced incident takes nobody in,
    or a silence on one rule would hide them all."""
    by_id = {each.pk: each for each in incidents}
    members = [each for each in incidents if each.page_id and each is not incident]
    members.sort(key=lambda member: member.page_id != incident.pk)
    for member in members:
        wide_enough = member.rule.agent_id in (None, incident.rule.agent_id)
        joinable = _joins(incident) and _joins(member) and not member.silenced
        if member.page_id and (member.page_id == incident.pk or (wide_enough and joinable)):
            return by_id[member.page_id], member
    return None


def _joins(incident: Incident) -> bool:
    return incident.is_known and incident.rule.metric.joins
