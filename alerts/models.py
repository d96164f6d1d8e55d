from itertools import pairwise
from uuid import uuid4

from django.core.exceptions import ValidationError
from django.db import models

from alerts.evaluator import Line, Policy, Standing, Tier
from alerts.metrics import METRICS, Metric
from bridge.validators import between

DAY_SECONDS = 24 * 60 * 60
TIERS = [(Tier.RECORD.value, "record"), (Tier.OPS.value, "ops"), (Tier.ONCALL.value, "on-call")]


class Rule(models.Model):
    """Thresholds are in people's units: %, s or MB. A tier with none is switched off."""

    key = models.TextField(unique=True, editable=False)
    enabled = models.BooleanField(default=True)
    record_threshold = models.FloatField(
        "record", null=True, blank=True, help_text="Stored and shown. Nobody is told."
    )
    ops_threshold = models.FloatField("ops", null=True, blank=True, help_text="Ops is told.")
    oncall_threshold = models.FloatField(
        "on-call", null=True, blank=True, help_text="On-call is paged, and ops is told."
    )
    window_seconds = models.PositiveIntegerField(
        "window",
        default=300,
        validators=between(5, DAY_SECONDS),
        help_text="Seconds. With too few samples in it, it stretches back up to 24 hours.",
    )
    minimum = models.PositiveIntegerField(
        default=1,
        validators=between(1, 10_000),
        help_text="Samples to judge over. In a rate, those still missing count as healthy.",
    )
    oncall_minimum = models.PositiveIntegerField(
        "minimum for on-call", default=1, validators=between(1, 10_000)
    )
    margin_percent = models.PositiveIntegerField(
        "margin",
        default=20,
        validators=between(0, 90),
        help_text="Percent. At 20, a line at 10% clears at 8%, and a line at 95% clears at 96%.",
    )
    hold_seconds = models.PositiveIntegerField(
        "hold",
        default=120,
        validators=between(0, DAY_SECONDS),
        help_text="Seconds that the figure has to stay clear before the incident steps down.",
    )
    quiet_seconds = models.PositiveIntegerField(
        "quiet time",
        default=15 * 60,
        validators=between(5, DAY_SECONDS),
        help_text="Seconds. On a quiet line, 3 good samples and this long without a bad one "
        "also count as clear.",
    )
    no_data_seconds = models.PositiveIntegerField(
        "no-data time",
        default=60 * 60,
        validators=between(30, DAY_SECONDS),
        help_text="Seconds without samples before the incident closes as “no data”.",
    )

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.metric.title

    @property
    def metric(self) -> Metric:
        return METRICS[self.key]

    def thresholds(self) -> dict[Tier, float]:
        values = {tier: getattr(self, f"{tier}_threshold") for tier in Tier}
        return {tier: value for tier, value in values.items() if value is not None}

    def policy(self) -> Policy:
        metric = self.metric
        lines = {
            tier: Line(
                threshold / metric.scale,
                self.oncall_minimum if tier is Tier.ONCALL else self.minimum,
            )
            for tier, threshold in self.thresholds().items()
            if self.enabled
        }
        margin = self.margin_percent / 100
        return Policy(lines, metric.is_rate, metric.higher_is_worse, self.hold_seconds, margin)

    def clean(self) -> None:
        metric, thresholds, errors = self.metric, self.thresholds(), {}
        for (milder, low), (graver, high) in pairwise(thresholds.items()):
            if high < low if metric.higher_is_worse else high > low:
                side = "below" if metric.higher_is_worse else "above"
                errors[f"{graver}_threshold"] = f"This cannot be {side} the {milder} line, {low:g}."
        for tier, threshold in thresholds.items():
            if threshold < 0 or (metric.is_rate and threshold > 100):
                span = "a percentage from 0 to 100" if metric.is_rate else "0 or more"
                errors[f"{tier}_threshold"] = f"Enter {span}."
        if self.no_data_seconds < self.window_seconds:
            errors["no_data_seconds"] = "This cannot be shorter than the window."
        if errors:
            raise ValidationError(errors)


class Incident(models.Model):
    rule = models.ForeignKey(Rule, models.PROTECT, related_name="incidents")
    tier = models.TextField(choices=TIERS)  # once resolved, the last that it had
    peak_tier = models.TextField(choices=TIERS)
    summary = models.TextField()
    opened_at = models.DateTimeField()
    # When it last stepped down or resolved. What came before is never held against the rule again.
    eased_at = models.DateTimeField(null=True)
    resolved_at = models.DateTimeField(null=True)
    reason = models.TextField()  # of the latest decision
    calm_since = models.JSONField(default=dict)

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["rule"], condition=models.Q(resolved_at=None), name="one_open_incident"
            )
        ]

    def __str__(self) -> str:
        return f"Incident {self.pk}: {self.rule}"

    def get_absolute_url(self) -> str:
        return f"/incidents/{self.pk}/"

    @property
    def state(self) -> str:
        return "resolved" if self.resolved_at else "firing"

    def standing(self) -> Standing:
        return Standing(Tier(self.tier), {Tier(tier): at for tier, at in self.calm_since.items()})


class Change(models.Model):
    """One step in an incident's life."""

    incident = models.ForeignKey(Incident, models.CASCADE, related_name="changes")
    at = models.DateTimeField()
    tier = models.TextField(choices=TIERS, blank=True)  # empty when it resolved
    reason = models.TextField()
    summary = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.summary


class Delivery(models.Model):
    """The outbox: one message to one destination."""

    class State(models.TextChoices):
        PENDING = "pending"
        SENT = "sent"
        FAILED = "failed"

    message_id = models.UUIDField(default=uuid4, unique=True)
    incident = models.ForeignKey(Incident, models.CASCADE, related_name="deliveries")
    audience = models.TextField(choices=TIERS[1:])
    body = models.JSONField()
    state = models.TextField(choices=State, default=State.PENDING)
    created_at = models.DateTimeField()
    due_at = models.DateTimeField()
    attempts = models.PositiveIntegerField(default=0)
    sent_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(fields=["audience", "id"], condition=models.Q(state="pending"), name="due")
        ]

    def __str__(self) -> str:
        return str(self.message_id)
