"""Applies the evaluator's decisions: each change and its messages are one transaction."""

import logging
from datetime import datetime

from django.db import transaction

from alerts import outbox, readings, wording
from alerts.evaluator import Reason, Tier, evaluate, judged_value
from alerts.models import Incident, Rule
from monitoring.models import Routine

logger = logging.getLogger(__name__)

ROUTINE = "alerts"


def evaluate_all(now: datetime) -> None:
    for rule_id in Rule.objects.values_list("id", flat=True):
        with transaction.atomic():
            # Read afresh, so that an admin's change applies at once. Locked, so that any number
            # of beats and workers make one incident.
            if rule := Rule.objects.select_for_update(skip_locked=True).filter(id=rule_id).first():
                _evaluate(rule, now)
    Routine.ran(ROUTINE, now)


@transaction.atomic
def resolve_by_hand(incident: Incident, who: str, now: datetime) -> None:
    rule = Rule.objects.select_for_update().get(id=incident.rule_id)
    incident.refresh_from_db()
    if incident.resolved_at is None:
        incident.reason, incident.summary = Reason.BY_HAND, f"{rule}: resolved by {who}."
        _move(incident, Tier(incident.tier), None, readings.plain(rule, now).mean, now)


def _evaluate(rule: Rule, now: datetime) -> None:
    incident = rule.incidents.filter(resolved_at=None).first()
    before = incident.standing() if incident else None
    policy, found = rule.policy(), readings.gather(rule, now)
    decision = evaluate(policy, before, found, now.timestamp())
    after = decision.standing
    if incident is None and after is None:
        return

    incident = incident or Incident(rule=rule, opened_at=now, peak_tier=Tier.RECORD)
    incident.reason = decision.reason
    incident.calm_since = dict(after.calm_since) if after else {}
    old, new = before.tier if before else None, after.tier if after else None
    if old is new:
        incident.save(update_fields=["reason", "calm_since"])
    elif new and decision.reason is Reason.BREACHED:
        incident.summary = wording.breach(rule, new, found.stretched[new])
        _move(incident, old, new, judged_value(policy, new, found.stretched[new]), now)
    else:
        incident.summary = wording.easing(rule, decision, found)
        _move(incident, old, new, found.plain.mean, now)


def _move(
    incident: Incident, old: Tier | None, new: Tier | None, value: float | None, now: datetime
) -> None:
    # An incident that lapses before anyone was told has settled nothing. Keeping its evidence is
    # what lets a line with one call an hour, all failing, reach on-call.
    lapsed_untold = incident.reason == Reason.NO_DATA and incident.peak_tier == Tier.RECORD
    if incident.reason != Reason.BREACHED and not lapsed_untold:
        incident.eased_at = now
    if new is None:
        incident.resolved_at = now
    else:
        incident.tier = new
        incident.peak_tier = max(new, Tier(incident.peak_tier), key=lambda tier: tier.rank)
    incident.save()
    incident.changes.create(
        at=now, tier=new or "", reason=incident.reason, summary=incident.summary
    )
    outbox.post(incident, old, new, value, now)
    logger.info("incident=%s %s", incident.pk, incident.summary)
