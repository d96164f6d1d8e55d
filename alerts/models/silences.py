"""Silences, which hold messages back during planned work or a known failure."""

from datetime import datetime, timedelta

from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone

from alerts.metrics.registry import title_of
from alerts.models.rules import Rule
from bridge.models import Agent

LONGEST = timedelta(days=31)


class Silence(models.Model):
    """A period during which the incidents of some rules are recorded, but nobody is notified."""

    key = models.TextField("figure", blank=True)  # a rule's key, or empty for every rule
    agent = models.ForeignKey(
        Agent,
        models.CASCADE,
        null=True,
        blank=True,
        help_text="With an agent, only that agent's own rules are silenced.",
    )
    reason = models.CharField(max_length=200)
    author = models.TextField(editable=False)
    starts_at = models.DateTimeField("starts", default=timezone.now)
    ends_at = models.DateTimeField("ends", db_index=True)

    class Meta:
        ordering = ["-ends_at"]

    def __str__(self) -> str:
        what = title_of(self.key) if self.key else "Every rule"
        return f"{what} for {self.agent}" if self.agent else what

    @classmethod
    def in_force(cls, now: datetime) -> models.QuerySet["Silence"]:
        return cls.objects.filter(starts_at__lte=now, ends_at__gt=now).select_related("agent")

    def covers(self, rule: Rule) -> bool:
        return self.key in ("", rule.key) and self.agent_id in (None, rule.agent_id)

    def clean(self) -> None:
        if self.starts_at and self.ends_at:
            if self.ends_at <= self.starts_at:
                raise ValidationError({"ends_at": "This has to be after the start."})
            if self.ends_at - self.starts_at > LONGEST:
                problem = (
                    f"A silence lasts {LONGEST.days} days at most. Switch the rule off instead."
                )
                raise ValidationError({"ends_at": problem})
