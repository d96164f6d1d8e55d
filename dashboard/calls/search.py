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

from alerts.metrics import sampled
from alerts.metrics.registry import METRICS, Sampled
from bridge.agents.phone_numbers import to_e164
from bridge.models import Agent
from bridge.records import Leg, MomentKind, Outcome
from bridge.twilio import parties
from monitoring import callers
from monitoring.figures import current, rollups
from monitoring.models import UNANSWERED_TRANSFER, Call, Moment, Outage, Reset, Total

RING_BACK = "ring_back"
TRANSFER_UNANSWERED = "transfer_unanswered"
RESETS = "session_resets"
ENDED = "ended"
# What a link from each figure lists.
HEADINGS = {
    **{
        key: f"Calls that count against “{m.title}”"
        for key, m in METRICS.items()
        if isinstance(m, Sampled)
    },
    "mean_recovery": "Calls that recovered from an outage",
    RESETS: "Calls that had a session reset",
    ENDED: "Calls that ended",
}
# No call lasts this long, and saying so lets a search for a time use the index on starts.
LONGEST_CALL = timedelta(hours=3)
# Without the permission, a few digits at a time would spell a masked number out.
WHOLE_NUMBER_DIGITS = 8
_NEWEST_FIRST = ("-started_at", "-id")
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
        return at and at.astimezone(UTC)


class Search(forms.Form):
    q = forms.CharField(label="Number or CallSid", required=False, max_length=100)
    outcome = forms.ChoiceField(
        required=False,
        choices=[
            ("", "Any"),
            (RING_BACK, "lost or abandoned"),
            (TRANSFER_UNANSWERED, "transfer not answered"),
            *((outcome.value, outcome.replace("_", " ")) for outcome in Outcome),
        ],
    )
    cause = forms.CharField(required=False, widget=forms.Select)
    agent = forms.CharField(required=False, widget=forms.Select)
    missed_tool = forms.BooleanField(label="Missed its tool", required=False)
    to = TimeField(required=False)
    # What links from a figure add
    figure = forms.ChoiceField(
        required=False, choices=list(HEADINGS.items()), widget=forms.HiddenInput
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
        names = Total.objects.filter(scope=rollups.ALL_AGENTS, name__regex="^(cause|outage):")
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
        if parties.is_address(text):
            return callers.same_as(parties.clean(text))
        if re.search("[a-z]", text, re.IGNORECASE):
            return Q(id=text)
        digits = re.sub(r"[^0-9]", "", text)
        if len(digits) < 4:
            raise forms.ValidationError("Enter a CallSid, or at least a number's last four digits.")
        with suppress(ValueError):  # which also drops the (0) of +44 (0)20
            return callers.same_as(to_e164(text))
        # What is dialled before a number, at home or from abroad, is no part of it.
        ending = digits.lstrip("0") if len(digits) > WHOLE_NUMBER_DIGITS else digits
        abroad = ending[2:] if digits.startswith(("010", "011")) and len(ending) > 11 else ending
        if len(digits) > 4 and len(ending) < (4 if self._may_see_numbers else WHOLE_NUMBER_DIGITS):
            raise forms.ValidationError("Enter the whole number, or its last four digits.")
        return callers.ending_in(abroad)

    def clean(self) -> None:
        since, until = self.cleaned_data.get("from"), self.cleaned_data.get("to")
        if since and until and until < since:
            self.add_error("to", "This is before the start.")

    def calls(self, most: int, before: str = "") -> QuerySet[Call]:
        """The newest first. `before` is a call's `cursor`."""
        return self._found(most, before, _NEWEST_FIRST)

    def count(self, most: int) -> int:
        return self._found(most, "", ()).count()

    def _found(self, most: int, before: str, order: tuple[str, ...]) -> QuerySet[Call]:
        if not self.is_valid():
            return Call.objects.none()
        data = self.cleaned_data
        during = current.in_window(data["from"]) if data["from"] else Q()
        if data["from"]:
            during &= Q(started_at__gte=data["from"] - LONGEST_CALL)
        if data["to"]:
            during &= Q(started_at__lt=data["to"])
        calls: QuerySet[Call] = Call.by_caller().filter(data["q"], during, _older(before))
        if data["outcome"] == TRANSFER_UNANSWERED:
            calls = calls.filter(id__in=Moment.objects.filter(UNANSWERED_TRANSFER).values("call"))
        elif outcome := data["outcome"]:
            outcomes = [Outcome.LOST, Outcome.ABANDONED] if outcome == RING_BACK else [outcome]
            calls = calls.filter(outcome__in=outcomes)
        if data["agent"]:
            calls = calls.filter(agent_name=data["agent"])
        if data["node"]:
            calls = calls.filter(node=data["node"])
        if data["missed_tool"]:
            calls = calls.filter(missed_tool=True)
        calls = calls.filter(self._figure(during)).order_by(*order)
        if not (data["cause"] or data["leg"]):
            return calls[:most]
        which = {name: data[name] for name in ("cause", "leg") if data[name]}
        had_one = calls.filter(Exists(Outage.objects.filter(during, call=OuterRef("pk"), **which)))
        if data["leg"]:
            return had_one[:most]
        # As one condition with an OR, this could use the index of neither.
        either = had_one.values("id")[:most].union(calls.filter(**which).values("id")[:most])
        return Call.objects.filter(id__in=either).order_by(*order)[:most]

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
                    Moment.objects.filter(
                        kind=MomentKind.REPLY, seconds__gte=data["slower"], **then
                    )
                )
            )
        if data["figure"] == RESETS:
            return Q(Exists(Reset.objects.filter(**then)))
        if data["figure"] == ENDED:
            return Q(ended_at__lt=data["to"] or _LATEST)
        if data["figure"] == "disconnect_rate" and data["to"]:
            return Q(Exists(Outage.objects.filter(call=OuterRef("pk"), started_at__lt=data["to"])))
        metric = METRICS.get(data["figure"])
        return sampled.behind(metric, during) if isinstance(metric, Sampled) else Q()


def cursor(call: Call) -> str:
    """Pages go by the last call shown. An offset would slow down, and shift as calls come in."""
    return f"{call.started_at.isoformat()}/{call.id}"


def _older(than: str) -> Q:
    time, _, sid = than.replace("\0", "").partition("/")
    with suppress(ValueError, OverflowError):
        at = datetime.fromisoformat(time).astimezone(UTC)
        return Q(started_at__lte=at) & (Q(started_at__lt=at) | Q(id__lt=sid))
    return Q()
