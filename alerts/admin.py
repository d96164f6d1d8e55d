import re
import unicodedata
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from alerts import incidents, readings, wording
from alerts.evaluator import Tier
from alerts.models import Incident, Rule


class ThresholdField(forms.FloatField):
    """Takes "20", "20 %" or "1,000 MB". "1,5" could mean two things, so it is refused."""

    widget = forms.TextInput(attrs={"inputmode": "decimal", "size": 8})
    default_error_messages = {"invalid": "Enter a number, with a point for any decimals."}
    unit = ""

    def to_python(self, value: Any) -> Any:
        text = unicodedata.normalize("NFKC", value or "").strip().lower()
        text = text.removesuffix(self.unit.lower()).strip()
        return super().to_python(re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text))


class RuleForm(forms.ModelForm[Rule]):
    class Meta:
        field_classes = {f"{tier}_threshold": ThresholdField for tier in Tier}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        metric = self.instance.metric
        for field in self.fields.values():
            if isinstance(field, ThresholdField):
                side = "above" if metric.higher_is_worse else "below"
                field.label, field.unit = f"{field.label} {side} ({metric.unit})", metric.unit


@admin.register(Rule)
class RuleAdmin(admin.ModelAdmin[Rule]):
    form = RuleForm
    list_display = ["__str__", "enabled", "now", "lines"]
    readonly_fields = ["now"]

    def get_fieldsets(self, request: HttpRequest, obj: Rule | None = None) -> Any:
        thresholds = {
            "fields": ["enabled", "now", *(f"{tier}_threshold" for tier in Tier)],
            "description": "A change applies at the next evaluation, within 5 seconds. "
            "Leave a line empty to switch that tier off.",
        }
        easing = ["margin_percent", "hold_seconds", "no_data_seconds"]
        if obj is not None and obj.metric.samples is None:
            return [(None, thresholds), ("Stepping down", {"fields": easing})]
        return [
            (None, thresholds),
            ("Evidence", {"fields": ["window_seconds", "minimum", "oncall_minimum"]}),
            ("Stepping down", {"fields": [*easing, "quiet_seconds"]}),
        ]

    def now(self, rule: Rule) -> str:
        tally = readings.plain(rule, timezone.now())
        evidence = wording.evidence(rule.metric, tally)
        return evidence if tally.mean is None else f"{rule.metric.show(tally.mean)} ({evidence})"

    def lines(self, rule: Rule) -> str:
        return ", ".join(wording.lines(rule)) or "none"

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Rule | None = None) -> bool:
        return False


@admin.register(Incident)
class IncidentAdmin(admin.ModelAdmin[Incident]):
    list_display = ["__str__", "state", "tier", "opened_at", "summary"]
    fields = readonly_fields = ("rule", "tier", "peak_tier", "summary", "opened_at", "resolved_at")
    actions = ["resolve"]

    @admin.action(description="Resolve the selected incidents", permissions=["change"])
    def resolve(self, request: HttpRequest, selected: QuerySet[Incident]) -> None:
        for incident in selected:
            incidents.resolve_by_hand(incident, request.user.get_username(), timezone.now())

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Incident | None = None) -> bool:
        return False
