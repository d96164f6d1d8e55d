"""Finds calls. Every filter has an index behind it, and none counts past a thousand."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import QueryDict
from django.utils import timezone

from alerts import samples
from alerts.metrics import METRICS, Sampled
from bridge.call.records import Happening, Leg, Outcome
from bridge.models import Agent
from bridge.numbers import to_e164
from monitoring import figures, periods
from monitoring.models import LAST_FOUR, Call, Moment, Outage, Reset, Total

RING_BACK = "ring_back"
RESETS = "session_resets"
FIGURES = {
    **{key: metric.title for key, metric in METRICS.items() if isinstance(metric, Sampled)},
    RESETS: "Session resets",
}
# No call lasts this long, and saying so lets a search for a time use the index on starts.
LONGEST_CALL = timedelta(hours=3)
# Without the permission, a few digits at a time would spell a masked number out.
WHOLE_NUMBER_DIGITS = 9
_LATEST = datetime(3000, 1, 1, tzinfo=UTC)


class TimeField(forms.DateTimeField):
    """A date and time. Links have seconds since the epoch or, with a minus, before now."""

    def to_python(self, value: Any) -> Any:
        if re.fullmatch(r"\d{1,10}", str(value), re.ASCII):
            return datetime.fromtimestamp(int(value), UTC)
        if re.fullmatch(r"-\d{1,8}", str(value), re.ASCII):
            return timezone.now() + timedelta(seconds=int(value))
        at = super().to_python(value)
        if at and not 1970 <= at.year < _LATEST.year:
            raise forms.ValidationError("Enter a time from 1970 on.")
        return at


class Search(forms.Form):
    q = forms.CharField(label="Number or CallSid", required=False, max_length=100)
    outcome = forms.ChoiceField(
        required=False,
        choices=[
            ("", "Any"),
            (RING_BACK, "lost or abandoned"),
            *((outcome.value, outcome.replace("_", " ")) for outcome in Outcome),
        ],
    )
    cause = forms.CharField(required=False, widget=forms.Select)
    agent = forms.CharField(required=False, widget=forms.Select)
    missed_tool = forms.BooleanField(label="Missed its tool", required=False)
    to = TimeField(required=False)
    # What links from a figure add
    figure = forms.ChoiceField(
        required=False, choices=list(FIGURES.items()), widget=forms.HiddenInput
    )
    leg = forms.ChoiceField(
        required=False, choices=[(leg, leg) for leg in Leg], widget=forms.HiddenInput
    )
    node = forms.CharField(required=False, widget=forms.HiddenInput)
    slower = forms.FloatField(required=False, min_value=0, widget=forms.HiddenInput)

    def __init__(self, query: QueryDict, may_see_numbers: bool) -> None:
        super().__init__(query)
        self.fields["from"] = TimeField(required=False)
        self._may_see_numbers = may_see_numbers
        self.zone: tzinfo = timezone.get_default_timezone()
        with suppress(KeyError, ValueError, OSError):
            self.zone = ZoneInfo(query["tz"])  # type: ignore[arg-type]
        with timezone.override(self.zone):
            self.full_clean()

    def offer_choices(self) -> None:
        """Whatever has ever occurred, and whatever is chosen now."""
        names = Total.objects.filter(scope=periods.ALL_AGENTS, name__regex="^(cause|outage):")
        causes = {
            name.split(":", 1 if name[0] == "c" else 3)[-1]
            for name in names.values_list("name", flat=True)
        }
        agents = set(Agent.objects.values_list("name", flat=True))
        for name, values in (("cause", causes), ("agent", agents)):
            values = (values | {self.data.get(name, "")}) - {""}
            labelled = [(v, v.replace("_", " ") if name == "cause" else v) for v in sorted(values)]
            self.fields[name].widget.choices = [("", "Any"), *labelled]

    def clean_q(self) -> Q:
        text = unicodedata.normalize("NFKC", self.cleaned_data["q"]).strip()
        if not text:
            return Q()
        if sid := re.search(r"\bCA[0-9a-f]{32}\b", text, re.IGNORECASE):
            return Q(id=f"CA{sid[0][2:].lower()}")
        if text.startswith(("sip:", "client:")):
            return Q(last_four=text[-4:], caller=text)
        if re.search("[a-z]", text := text.removeprefix("tel:"), re.IGNORECASE):
            return Q(id=text)
        digits = re.sub(r"[^0-9]", "", text)
        if len(digits) < 4:
            raise forms.ValidationError("Enter a CallSid, or at least a number's last four digits.")
        with suppress(ValueError):  # which also drops the (0) of +44 (0)20
            digits = to_e164(text)[1:]
        if 4 < len(digits) < WHOLE_NUMBER_DIGITS and not self._may_see_numbers:
            raise forms.ValidationError("Enter the whole number, or its last four digits.")
        # What is dialled before a number, at home or from abroad, is no part of it.
        ending = digits.lstrip("0") if len(digits) >= WHOLE_NUMBER_DIGITS else digits
        abroad = re.sub("^01[01]", "", digits) if len(digits) > 12 else ending
        return Q(last_four=digits[-4:]) & (Q(caller__endswith=ending) | Q(caller__endswith=abroad))

    def clean(self) -> None:
        since, until = self.cleaned_data.get("from"), self.cleaned_data.get("to")
        if since and until and until < since:
            self.add_error("to", "This is before the start.")

    def calls(self) -> QuerySet[Call]:
        """The newest first."""
        data = self.cleaned_data
        during = figures.in_window(data["from"]) if data["from"] else Q()
        if data["from"]:
            during &= Q(started_at__gte=data["from"] - LONGEST_CALL)
        if data["to"]:
            during &= Q(started_at__lt=data["to"])
        calls = Call.objects.alias(last_four=LAST_FOUR).filter(data["q"], during)
        if outcome := data["outcome"]:
            outcomes = [Outcome.LOST, Outcome.ABANDONED] if outcome == RING_BACK else [outcome]
            calls = calls.filter(outcome__in=outcomes)
        if data["agent"]:
            calls = calls.filter(agent_name=data["agent"])
        if data["node"]:
            calls = calls.filter(node=data["node"])
        if data["missed_tool"]:
            calls = calls.filter(missed_tool=True)
        return calls.filter(self._cause(during), self._figure(during)).order_by(
            "-started_at", "-id"
        )

    def _cause(self, during: Q) -> Q:
        """Of the call's end, or of any of its outages."""
        cause, leg = self.cleaned_data["cause"], self.cleaned_data["leg"]
        outages = Outage.objects.filter(
            during, **{k: v for k, v in (("cause", cause), ("leg", leg)) if v}
        )
        if leg:
            return Q(Exists(outages.filter(call=OuterRef("pk"))))
        if not cause or not outages.exists():
            return Q(cause=cause) if cause else Q()
        ended_by = Call.objects.filter(during, cause=cause).values("id")
        return Q(id__in=outages.order_by().values("call").union(ended_by))

    def _figure(self, during: Q) -> Q:
        data = self.cleaned_data
        then = {
            "call": OuterRef("pk"),
            "as_of__gte": data["from"] or _LATEST.replace(1970),
            "as_of__lt": data["to"] or _LATEST,
        }
        if data["slower"] is not None:
            return Q(
                Exists(
                    Moment.objects.filter(kind=Happening.REPLY, seconds__gte=data["slower"], **then)
                )
            )
        if data["figure"] == RESETS:
            return Q(Exists(Reset.objects.filter(**then)))
        metric = METRICS.get(data["figure"])
        return samples.behind(metric, during) if isinstance(metric, Sampled) else Q()
