"""Finds what an incident's page links to: the incidents of the same outage, and its bad calls.

An incident that another one reports is *folded* into that one, so that an outage across forty
agents is one row of the list.
"""

from collections import Counter
from collections.abc import Iterable
from urllib.parse import parse_qs, urlencode, urlsplit

from django.db.models import Case, Q, QuerySet, When
from django.db.models.functions import Coalesce

from alerts import links
from alerts.common_cause import explanation
from alerts.core.concentration import Dimension
from alerts.core.evaluator import Tier
from alerts.metrics.registry import SampledMetric
from alerts.models import Incident

# An incident that outlasts the one whose messages named it gets a row again while it is open.
_FOLDED = Q(part_of__isnull=False) | (
    Q(announced_with__isnull=False)
    & (Q(resolved_at__isnull=False) | Q(announced_with__resolved_at=None))
)
_INTO = Coalesce("part_of", "announced_with")


def with_a_row() -> QuerySet[Incident]:
    """Returns the open incidents that reached ops, and then the rest, each newest first."""
    needs_attention = Q(resolved_at=None) & ~Q(peak_tier=Tier.RECORD)
    place = Case(When(needs_attention, then=0), default=1)
    return Incident.objects.exclude(_FOLDED).order_by(place, "-id")


def count_folded(incidents: Iterable[Incident]) -> Counter[int]:
    """Counts the incidents that are folded into each of these, by its id."""
    return Counter(_folded([each.pk for each in incidents]).values_list(_INTO, flat=True))


def folded_into(incident: Incident) -> list[Incident]:
    """Returns the open ones first, and then by title."""
    found = _folded([incident.pk]).select_related("rule__agent")
    return sorted(found, key=lambda each: (bool(each.resolved_at), each.title))


def others_in_group(incident: Incident, group: Iterable[Incident]) -> list[Incident]:
    """Returns the members of an incident's group that its page does not link to otherwise."""
    linked = {incident.pk, incident.part_of_id}
    return [
        each
        for each in group
        if each.pk not in linked and not each.part_of_id and each.announced_with_id != incident.pk
    ]


def shared_calls_path(incident: Incident) -> str:
    """Returns the path of the list of the bad calls that `Incident.common` names, or "".

    Only its words are stored, so the comparison is made again over the same span.
    """
    since, until = incident.evidence_from, incident.explained_at
    metric = incident.rule.metric if incident.is_known else None
    if not (incident.common and since and until and isinstance(metric, SampledMetric)):
        return ""
    scope = (incident.agent_name, incident.tool_name)
    filters: dict[str, object] = {
        each.dimension: each.value
        for each in explanation.investigate(metric.figure, *scope, since, until).found
        if explanation.name_of(each.dimension, each.value) in incident.common
    }
    # The list knows only a call's last node, and a call may have left the one that disrupted it.
    if not filters or (Dimension.NODE in filters and metric.alerting.blames_outages):
        return ""
    path = links.calls_path(metric.key, int(since.timestamp()), *scope)
    return _until_resolved(f"{path}&{urlencode(filters)}", incident)


def calls_path(incident: Incident) -> str:
    """Returns the path of the calls behind an incident, or "" if it has none."""
    return _until_resolved(incident.calls_path, incident)


def _until_resolved(path: str, incident: Incident) -> str:
    """Ends a list of calls when the incident ended, so that later calls do not bury its own."""
    if incident.resolved_at and "from" in parse_qs(urlsplit(path).query):
        return f"{path}&to={int(incident.resolved_at.timestamp()) + 1}"
    return path


def _folded(ids: list[int]) -> QuerySet[Incident]:
    near = Incident.objects.filter(_FOLDED, Q(part_of__in=ids) | Q(announced_with__in=ids))
    return near.alias(into=_INTO).filter(into__in=ids)
