"""Applies the evaluator's decisions. An evaluation and its messages are one transaction."""

import logging
from datetime import datetime

from django.db import InterfaceError, OperationalError, transaction

from alerts.core.evaluator import Decision, Reason, Tier, evaluate
from alerts.incidents import lock, paging, wording
from alerts.metrics.evidence import Evidence, Figure, FromGauges, gather
from alerts.metrics.gauges import EVALUATION
from alerts.metrics.registry import MONITORING_DOWN
from alerts.models import Incident, Rule
from monitoring.models import Routine

logger = logging.getLogger(__name__)


def evaluate_all(now: datetime) -> bool:
    """Returns whether every rule was evaluated. Rules are read afresh, so that an admin's change
    applies at once."""
    with transaction.atomic():
        if not lock.take(wait=False):
            return False
        # A list, so that one rule that fails keeps no other from being evaluated.
        whole = all([_try_to_evaluate(rule, now) for rule in Rule.known()])  # noqa: C419
        paging.bring_up_to_date(now)
        if whole:
            Routine.ran(EVALUATION, now)
    return whole


def move(incident: Incident, decision: Decision, summary: str, now: datetime) -> None:
    """Records a change of tier."""
    after = decision.standing
    incident.reason, incident.summary, incident.latest = decision.reason, summary, summary
    if decision.eased:
        incident.eased_at = now
    if after:
        incident.tier, incident.peak_tier = after.tier, after.peak
    else:
        incident.resolved_at = now
    incident.save()
    incident.changes.create(
        at=now, tier=after.tier if after else "", reason=decision.reason, summary=summary
    )
    paging.after_move(incident, rose=decision.reason is Reason.BREACHED, now=now)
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
        return  # only a node can open it
    if incident and not incident.is_known:
        return
    if not rule.policy().lines:
        # It reads nothing, so that switching off a rule that fails is a way out.
        if incident:
            words = f"{rule}: closed, because an admin switched it off."
            move(incident, Decision(None, Reason.SWITCHED_OFF, eased=True), words, now)
        return
    evidence = gather(rule, now)
    if isinstance(evidence, FromGauges):
        evidence.keep()
    before = incident.standing() if incident else None
    decision = evaluate(evidence.policy, before, evidence.readings, evidence.floor, now.timestamp())
    after = decision.standing
    if incident is None and after is None:
        return

    incident = incident or Incident(rule=rule, opened_at=now)
    unknown = {tier: at for tier, at in incident.calm_since.items() if not Tier.is_known(tier)}
    incident.calm_since = unknown | dict(after.calm_since) if after else {}
    if after and after.tier is not Tier.ONCALL:
        incident.why_unpaged = wording.below_oncall(evidence)
    if after and decision.reason is Reason.BREACHED:
        figure = evidence.judged(after.tier)
        _take(incident, evidence, after.tier, figure)
        move(incident, decision, f"{rule}: {figure.words}.", now)
    elif before and after and after.tier is before.tier:
        figure = evidence.judged(after.tier)
        if decision.reason is not Reason.NOT_YET_CLEAR or not evidence.crosses(
            figure.value, after.tier
        ):
            figure = evidence.plain(after.tier)
        _take(incident, evidence, after.tier, figure)
        incident.reason, incident.latest = decision.reason, f"{rule}: {figure.words}."
        incident.save()
    elif before:
        _take(incident, evidence, before.tier, evidence.plain(before.tier))
        move(incident, decision, wording.easing(evidence, before.tier, decision), now)


def _take(incident: Incident, evidence: Evidence, tier: Tier, figure: Figure) -> None:
    line = evidence.policy.lines.get(tier)
    incident.value, incident.threshold = figure.value, line.threshold if line else None
    incident.calls_path = incident.calls_path or figure.calls_path
