from datetime import datetime
from typing import Any

from django.db import models

from alerts import links
from alerts.core.evaluator import Reason, Standing, Tier
from alerts.core.notifications import AlertState
from alerts.models.rules import TIERS, Rule


def once_settled(collector: Any, field: Any, incidents: Any, using: str) -> None:
    """A rule takes its history along, but not while somebody still waits for an all-clear."""
    unfinished = incidents.filter(models.Q(settled=False) | models.Q(deliveries__state="pending"))
    if unfinished.exists():
        models.PROTECT(collector, field, unfinished, using)
    models.CASCADE(collector, field, incidents, using)


class Incident(models.Model):
    rule = models.ForeignKey(Rule, once_settled, related_name="incidents")
    tier = models.TextField(choices=TIERS)  # once resolved, the last that it had
    peak_tier = models.TextField(choices=TIERS)
    summary = models.TextField()  # of its latest change of tier
    opened_at = models.DateTimeField(db_index=True)
    # When it last stepped down or resolved. What came before is never held against the rule again.
    eased_at = models.DateTimeField(null=True)
    resolved_at = models.DateTimeField(null=True)
    reason = models.TextField()  # of the latest decision
    calm_since = models.JSONField(default=dict)

    # How things stand as of the latest evaluation.
    latest = models.TextField(default="", db_default="")
    value = models.FloatField(null=True)
    threshold = models.FloatField(null=True)
    calls_path = models.TextField(default="", db_default="")
    why_unpaged = models.TextField(default="", db_default="")

    # While it is at `oncall`: the incident, perhaps itself, under which on-call was paged.
    page = models.ForeignKey("self", models.SET_NULL, null=True, related_name="members")
    # On such a first incident: the words and figures of the last one that left its page.
    all_clear = models.JSONField(null=True)
    acknowledged_by = models.TextField(default="", db_default="")
    acknowledged_at = models.DateTimeField(null=True)
    acknowledged_until = models.DateTimeField(null=True)
    unheard_since = models.DateTimeField(null=True)  # neither acknowledged nor silenced
    silenced = models.BooleanField(default=False, db_default=False)
    settled = models.BooleanField(
        default=False, db_default=False
    )  # over, and everybody's all-clear is queued

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["rule"], condition=models.Q(resolved_at=None), name="one_open_incident"
            )
        ]
        indexes = [
            models.Index(fields=["id"], condition=models.Q(settled=False), name="unsettled"),
            models.Index(fields=["rule", "eased_at"]),
        ]

    def __str__(self) -> str:
        return f"Incident {self.pk}: {self.rule}"

    def get_absolute_url(self) -> str:
        return links.incident_path(self.pk)

    @property
    def state(self) -> AlertState:
        if self.resolved_at:
            return AlertState.RESOLVED
        return AlertState.ACKNOWLEDGED if self.acknowledged_at else AlertState.FIRING

    @property
    def is_known(self) -> bool:
        """False if its rule or tier is a newer release's. People can then see it and answer it,
        but only that release evaluates it."""
        return self.rule.is_known and Tier.is_known(self.tier) and Tier.is_known(self.peak_tier)

    @property
    def is_recovering(self) -> bool:
        return self.reason in (Reason.MENDING, Reason.HOLDING)

    @property
    def has_joined(self) -> bool:
        return self.page_id not in (None, self.pk)

    def standing(self) -> Standing:
        calm_since = {Tier(tier): at for tier, at in self.calm_since.items() if Tier.is_known(tier)}
        return Standing(Tier(self.tier), Tier(self.peak_tier), calm_since)

    def acknowledge(self, by: str, at: datetime | None, until: datetime | None) -> None:
        self.acknowledged_by, self.acknowledged_at, self.acknowledged_until = by, at, until

    def note(self, reason: str, words: str, now: datetime) -> None:
        self.changes.create(at=now, tier=self.tier, reason=reason, summary=words, is_note=True)


class Change(models.Model):
    """One step in an incident's life."""

    incident = models.ForeignKey(Incident, models.CASCADE, related_name="changes")
    at = models.DateTimeField()
    tier = models.TextField(choices=TIERS, blank=True)  # empty when it resolved
    reason = models.TextField()
    summary = models.TextField()
    is_note = models.BooleanField(
        default=False, db_default=False
    )  # about who is told, and not about its tier

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.summary
