"""The form that searches for calls.

Every filter has an index behind it, and every count has an upper limit, so a search stays fast.
"""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.db.models import Exists, Max, Min, OuterRef, Q, QuerySet
from django.http import QueryDict
from django.utils import timezone

from bridge.agents.phone_numbers import to_e164
from bridge.models import Agent
from bridge.records import TEST_CALL_PREFIX, Leg, Outcome
from bridge.twilio import parties
from dashboard.calls import reasons
from monitoring import callers
from monitoring.figures import rollups
from monitoring.figures.definitions import (
    CALLS_BY_CAUSE,
    FIGURES,
    OUTAGES_BY_CAUSE,
    REPLY_LATENCY,
    TOOL_FAILURES,
)
from monitoring.figures.kinds import LONGEST_CALL, NO_ROW, RowFigure, overlaps
from monitoring.models import Call, Outage
from monitoring.problems import HAS, REAL_CALL, SERVED, UNSERVED, Problem
from monitoring.ring_back import waiting

RING_BACK = "ring_back"
# One menu offers both `served` and `problem`, so `served` also takes a problem.
_SERVED: dict[str, Q] = {"yes": SERVED, "no": UNSERVED} | {
    problem.value: has for problem, has in HAS.items()
}
# The filters that match a column of the call exactly.
_COLUMNS = {
    "agent": "agent_name",
    "node": "node",
    "missed_tool": "missed_tool",
    "model": "model",
    "provider": "provider",
    "release": "release",
}
# A user who may not see numbers must type the last four digits or at least this many. Otherwise
# they could work out a masked number one digit at a time.
WHOLE_NUMBER_DIGITS = 8
_OUTCOMES = [(outcome.value, outcome.replace("_", " ")) for outcome in Outcome]
NEWEST_FIRST = ("-started_at", "-id")
_LATEST = datetime(3000, 1, 1, tzinfo=UTC)


def headings() -> dict[str, str]:
    """Returns the heading of the list of calls behind each figure, by its key."""
    return {
        key: figure.list_title or f"Calls that count against “{figure.title}”"
        for key, figure in FIGURES.items()
        if isinstance(figure, RowFigure)
    }


HEADINGS = headings()


class TimeField(forms.DateTimeField):
    """Accepts a date and time or, as links use, a Unix time or a negative offset in seconds."""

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
    """The filters of the list of calls. Times are read in the zone that `tz` names."""

    q = forms.CharField(label="Number or CallSid", required=False, max_length=100)
    served = forms.ChoiceField(
        required=False,
        choices=[
            ("", "Any"),
            ("yes", "yes"),
            ("no", "no"),
            *((problem.value, f"no: {name}") for problem, name in reasons.NAMES.items()),
        ],
    )
    outcome = forms.ChoiceField(required=False, choices=[(RING_BACK, RING_BACK), *_OUTCOMES])
    cause = forms.CharField(required=False, widget=forms.Select)
    agent = forms.CharField(required=False, widget=forms.Select)
    missed_tool = forms.BooleanField(label="Missed its tool", required=False)
    to = TimeField(required=False)
    # Only links, such as those from figures, set these.
    figure = forms.ChoiceField(
        required=False, choices=lambda: headings().items(), widget=forms.HiddenInput
    )
    leg = forms.ChoiceField(
        required=False, choices=[(leg, leg) for leg in Leg], widget=forms.HiddenInput
    )
    node = forms.CharField(required=False, widget=forms.HiddenInput)
    slower = forms.FloatField(required=False, min_value=0, widget=forms.HiddenInput)
    problem = forms.ChoiceField(
        required=False, choices=reasons.NAMES.items(), widget=forms.HiddenInput
    )
    tool = forms.CharField(required=False, widget=forms.HiddenInput)
    model = forms.CharField(required=False, widget=forms.HiddenInput)
    provider = forms.CharField(required=False, widget=forms.HiddenInput)
    release = forms.CharField(required=False, widget=forms.HiddenInput)
    test = forms.BooleanField(required=False, widget=forms.HiddenInput)

    def __init__(self, query: QueryDict, may_see_numbers: bool) -> None:
        super().__init__(_with_problem_in_menu(query))
        self.fields["from"] = TimeField(required=False)
        self._may_see_numbers = may_see_numbers
        self._is_for_sid = False
        self.zone = zone_of(query)
        with timezone.override(self.zone):
            self.full_clean()

    def offer_choices(self) -> None:
        """Fills the menus with every agent, each cause that has occurred, and what is chosen."""
        facts = (CALLS_BY_CAUSE, OUTAGES_BY_CAUSE)
        totals = rollups.totals_of(*facts)
        causes = {cause for fact in facts for (*_, cause), _ in totals.breakdown(fact)}
        agents = set(Agent.objects.values_list("name", flat=True))
        for name, values in (("cause", causes), ("agent", agents)):
            values = (values | {self.data.get(name, "")}) - {""}
            labelled = [(v, v.replace("_", " ") if name == "cause" else v) for v in sorted(values)]
            self.fields[name].widget.choices = [("", "Any"), *labelled]
        self.fields["outcome"].widget.choices = [("", "Any"), *_OUTCOMES]

    def link_filters(self) -> list[str]:
        """Describes the filters that only links set, since the form does not show them."""
        words = {
            "problem": "with the problem {}",
            "tool": "in which the service behind {} failed",
            "leg": "with an outage on the {} leg",
            "model": "with the model {}",
            "provider": "at {}",
            "release": "under release {}",
            "node": "on one node",
        }
        data = self.cleaned_data
        return [text.format(data[name]) for name, text in words.items() if data.get(name)]

    def clean_q(self) -> Q:
        text = unicodedata.normalize("NFKC", self.cleaned_data["q"]).strip()
        if not text:
            return Q()
        if sid := re.search(rf"\b(CA|{TEST_CALL_PREFIX})([0-9a-f]{{32}})\b", text, re.IGNORECASE):
            self._is_for_sid = True
            return Q(id=sid[1].upper() + sid[2].lower())
        if parties.is_address(text):
            return callers.same_as(parties.clean(text))
        if re.search("[a-z]", text, re.IGNORECASE):
            self._is_for_sid = True
            return Q(id=text)
        digits = re.sub(r"[^0-9]", "", text)
        if len(digits) < parties.SHOWN_DIGITS:
            raise forms.ValidationError("Enter a CallSid, or at least a number's last four digits.")
        with suppress(ValueError):  # `to_e164` also drops the (0) of +44 (0)20
            return callers.same_as(to_e164(text))
        # A trunk prefix (0) or an international prefix (00, 010, 011) is not part of the number.
        ending = digits.lstrip("0") if len(digits) > WHOLE_NUMBER_DIGITS else digits
        abroad = ending[2:] if digits.startswith(("010", "011")) and len(ending) > 11 else ending
        fewest = parties.SHOWN_DIGITS if self._may_see_numbers else WHOLE_NUMBER_DIGITS
        if len(digits) > parties.SHOWN_DIGITS and len(ending) < fewest:
            raise forms.ValidationError("Enter the whole number, or its last four digits.")
        return callers.ending_in(abroad)

    def clean(self) -> None:
        since, until = self.cleaned_data.get("from"), self.cleaned_data.get("to")
        if since and until and until < since:
            self.add_error("to", "This is before the start.")

    def calls(self, most: int, before: str = "") -> QuerySet[Call]:
        """Returns the matching calls, newest first. `before` is the last seen call's `cursor`."""
        return self._found(most, before, NEWEST_FIRST)

    def count(self, most: int) -> int:
        return self._found(most, "", ()).count()

    def all_calls(self) -> QuerySet[Call]:
        """Returns every matching call, newest first, as a queryset that can be filtered further."""
        return self._found(None, "", NEWEST_FIRST)

    def _found(self, most: int | None, before: str, order: tuple[str, ...]) -> QuerySet[Call]:
        if not self.is_valid():
            return Call.objects.none()
        data = self.cleaned_data
        during = overlaps(data["from"]) if data["from"] else Q()
        if data["from"]:
            during &= Q(started_at__gte=data["from"] - LONGEST_CALL)
        if data["to"]:
            during &= Q(started_at__lt=data["to"])
        calls: QuerySet[Call] = Call.by_caller().filter(
            data["q"], during, older_than(before), self._of_call(), self._behind_figure()
        )
        calls = calls.order_by(*order)
        if not (data["cause"] or data["leg"]):
            return calls[:most]
        which = {name: data[name] for name in ("cause", "leg") if data[name]}
        has_outage = Exists(Outage.objects.filter(during, call=OuterRef("pk"), **which))
        had_one = calls.filter(has_outage)
        if data["leg"]:
            return had_one[:most]
        # A cause matches the call or any of its outages. A union can use the index of each, which
        # an OR could not. An export reads in batches, and would repeat a whole union for each.
        if most is None:
            return calls.filter(Q(**which) | has_outage)
        either = had_one.values("id")[:most].union(calls.filter(**which).values("id")[:most])
        return Call.objects.filter(id__in=either).order_by(*order)[:most]

    def _of_call(self) -> Q:
        """Returns the filters on the call's own row."""
        data = self.cleaned_data
        which = Q(**{column: data[name] for name, column in _COLUMNS.items() if data[name]})
        for name in ("model", "provider", "release"):
            if data[name]:
                which &= _while_in_use(Q((name, data[name])))
        for name in ("served", "problem"):
            which &= _SERVED.get(data[name], Q())
        if data["outcome"] == RING_BACK:
            sids = [call.id for calls in waiting.everybody(data["agent"]) for call in calls]
            which &= Q(id__in=sids) if sids else NO_ROW
        elif data["outcome"]:
            which &= Q(outcome=data["outcome"])
        if data["test"]:
            return which & ~REAL_CALL
        return which if self._is_for_sid else which & REAL_CALL

    def _behind_figure(self) -> Q:
        data = self.cleaned_data
        span, figure = (data["from"], data["to"]), FIGURES.get(data["figure"])
        which = Q()
        if data["tool"]:
            which = TOOL_FAILURES.calls_with(TOOL_FAILURES.bad & Q(name=data["tool"]), *span)
        if data["slower"] is not None:
            return which & REPLY_LATENCY.calls_with(Q(seconds__gte=data["slower"]), *span)
        if not isinstance(figure, RowFigure) or (which and figure is TOOL_FAILURES):
            return which
        return which & figure.calls_behind(*span) & REAL_CALL


def _while_in_use(stamp: Q) -> Q:
    """Selects the span of time from the first call with a model, provider or release to the last.

    It adds no condition, and is there for speed. Postgres expects a common value to be spread
    evenly, so it would search for last month's release by reading back through every later call.
    """
    first, last = (
        Call.objects.filter(stamp).aggregate(Min("started_at"), Max("started_at")).values()
    )
    return Q(started_at__range=(first, last)) if first else Q()


def _with_problem_in_menu(query: QueryDict) -> QueryDict:
    """Moves a link's problem into `served`, whose menu shows it and lets the user change it."""
    query = query.copy()
    if query.get("outcome") == Problem.TRANSFER_UNANSWERED and not query.get("problem"):
        query["problem"] = query.pop("outcome")[-1]
    if query.get("problem") in HAS and query.get("served", "") in ("", "no"):
        query["served"] = query.pop("problem")[-1]
    return query


def zone_of(query: QueryDict) -> tzinfo:
    """Returns the time zone that `tz` names, or else the deployment's."""
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(query["tz"])  # type: ignore[arg-type]
    return timezone.get_default_timezone()


def cursor(call: Call) -> str:
    """Returns a call's place in the list. An offset would be slow, and shift as calls come in."""
    return f"{call.started_at.isoformat()}/{call.id}"


def older_than(place: str) -> Q:
    """Selects the calls that follow a `cursor`, or all calls if it is not one."""
    time, _, sid = place.replace("\0", "").partition("/")
    with suppress(ValueError, OverflowError):
        at = datetime.fromisoformat(time).astimezone(UTC)
        return Q(started_at__lte=at) & (Q(started_at__lt=at) | Q(id__lt=sid))
    return Q()
