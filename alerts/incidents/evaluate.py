"""Evaluates every rule, and applies the evaluator's decisions to incidents.

An evaluation and the messages that it queues are one transaction.
"""

import logging
from datetime import datetime

from django.db import InterfaceError, OperationalError, transaction

from alerts.core.evaluator import Decision, Reason, Tier, evaluate
from alerts.incidents import lock, paging, wording
from alerts.metrics import descriptions, readings
from alerts.metrics.descriptions import Description
from alerts.metrics.evidence import Evidence, GaugeEvidence, gather
from alerts.metrics.gauges import EVALUATION
from alerts.metrics.registry import MONITORING_DOWN
from alerts.models import Incident, Rule
from monitoring.models import Routine

logger = logging.getLogger(__name__)


def evaluate_all(now: datetime) -> bool:
    """Evaluates the rules. Returns False if one fails, or if another process holds the lock.

    The rules are read afresh each time, so that an admin's change applies at once.
    """
    with transaction.atomic():
        if not lock.take(wait=False):
            return False
        # The list stops `all` from short-circuiting, so a rule that fails holds up no other.
        complete = all([_try_to_evaluate(rule, now) for rule in Rule.known()])  # noqa: C419
        paging.bring_up_to_date(now)
        if complete:
            Routine.ran(EVALUATION, now)
    return complete


def change_tier(incident: Incident, decision: Decision, summary: str, now: datetime) -> None:
    """Records an incident's change of tier, and passes it on to paging."""
    after = decision.state
    incident.reason, incident.summary, incident.latest = decision.reason, summary, summary
    if decision.moves_cutoff:
        incident.eased_at = now
    if after:
        incident.tier, incident.peak_tier = after.tier, after.peak
    else:
        incident.resolved_at = now
    incident.save()
    incident.changes.create(
        at=now, tier=after.tier if after else "", reason=decision.reason, summary=summary
    )
    paging.after_tier_change(incident, rose=decision.reason is Reason.BREACHED, now=now)
    logger.info("incident=%s %s", incident.pk, summary)


def _try_to_evaluate(rule: Rule, now: datetime) -> bool:
    try:
        with transaction.atomic():
            _evaluate(rule, now)
    except (OperationalError, InterfaceError):
        raise
    except Exception:
        logger.exception("Could not evaluate the rule %s", rule.key)
        return False
    return True


def _evaluate(rule: Rule, now: datetime) -> None:
    incident = rule.incidents.filter(resolved_at=None).first()
    if incident is None and rule.key == MONITORING_DOWN:
        return  # only a node's watchdog can open this incident
    if incident and not incident.is_known:
        return
    if not rule.policy().thresholds:
        # No evidence is read, so that an admin can stop a rule that fails by switching it off.
        if incident:
            words = f"{rule}: closed, because an admin switched it off."
            change_tier(
                incident, Decision(None, Reason.SWITCHED_OFF, moves_cutoff=True), words, now
            )
        return
    evidence = gather(rule, now)
    if isinstance(evidence, GaugeEvidence):
        readings.save(rule, evidence.reading, evidence.last_saved, now)
    before = incident.tier_state() if incident else None
    decision = evaluate(
        evidence.policy, before, evidence.timeline, evidence.cutoff, now.timestamp()
    )
    after = decision.state
    if incident is None and after is None:
        return

    incident = incident or Incident(rule=rule, opened_at=now)
    # A newer release may have stored tiers that this one lacks. They are kept for it.
    unknown = {tier: at for tier, at in incident.calm_since.items() if not Tier.is_known(tier)}
    incident.calm_since = unknown | dict(after.calm_since) if after else {}
    if after and after.tier is not Tier.ONCALL:
        incident.why_unpaged = wording.below_oncall(evidence)
    if after and decision.reason is Reason.BREACHED:
        found = descriptions.judged(evidence, after.tier)
        _set_value(incident, evidence, after.tier, found)
        change_tier(incident, decision, f"{rule}: {found.words}.", now)
    elif before and after and after.tier is before.tier:
        found = descriptions.judged(evidence, after.tier)
        if decision.reason is not Reason.NOT_YET_CLEAR or not evidence.crosses(
            found.value, after.tier
        ):
            found = descriptions.plain(evidence, after.tier)
        _set_value(incident, evidence, after.tier, found)
        incident.reason, incident.latest = decision.reason, f"{rule}: {found.words}."
        incident.save()
    elif before:
        _set_value(incident, evidence, before.tier, descriptions.plain(evidence, before.tier))
        change_tier(incident, decision, wording.step_down(evidence, before.tier, decision), now)


def _set_value(incident: Incident, evidence: Evidence, tier: Tier, found: Description) -> None:
    """Copies a value and its threshold to the incident. It keeps its first link to the calls."""
    threshold = evidence.policy.thresholds.get(tier)
    incident.value, incident.threshold = found.value, threshold.value if threshold else None
    incident.calls_path = incident.calls_path or found.calls_path
