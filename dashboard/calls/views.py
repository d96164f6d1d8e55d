"""The views that list and export calls, show one call, and give an order to a live call."""

from datetime import timedelta

from django.contrib import messages
from django.contrib.auth.decorators import login_required, permission_required
from django.db import transaction
from django.db.models import Count
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from bridge.call.events import Order
from bridge.models import Agent
from bridge.ownership import orders
from bridge.records import Outcome
from common import db
from dashboard.calls import export, transfers, verdict
from dashboard.calls.search import HEADINGS, RING_BACK, Search, cursor
from dashboard.calls.timeline import Timeline
from monitoring import cost
from monitoring.models import Call, Outage, RingBackMark
from monitoring.models.testcalls import TestCall

PAGE_ROWS = 50
MOST_COUNTED = 1000
LONGEST_DIAL = timedelta(hours=4)  # This is Twilio's default limit on a call.
SEE_PRIVATE = "monitoring.view_transcript"


@never_cache
@login_required
def calls(request: HttpRequest, as_csv: bool = False) -> HttpResponseBase:
    if request.GET.get("outcome") == RING_BACK and not as_csv:
        return _to_ring_back(request)
    may_see = request.user.has_perm(SEE_PRIVATE)
    search = Search(request.GET, may_see)
    if as_csv and search.is_valid():
        return export.response(request, search.all_calls(), may_see, search.zone)
    return _list_of_calls(request, search)


@transaction.atomic
def _list_of_calls(request: HttpRequest, search: Search) -> HttpResponse:
    db.plan_short_queries()
    rows = list(search.calls(PAGE_ROWS + 1, request.GET.get("before", "")))
    if [call.id.lower() for call in rows] == [request.GET.get("q", "").strip().lower()]:
        return redirect(rows[0])  # the search was for this call's CallSid
    last = rows[PAGE_ROWS - 1] if rows[PAGE_ROWS:] else None
    has_all_rows = last is None and "before" not in request.GET
    search.offer_choices()
    context = {
        "search": search,
        "figure": HEADINGS.get(request.GET.get("figure", "")),
        "rows": _with_details(rows[:PAGE_ROWS]),
        "count": len(rows) if has_all_rows else search.count(MOST_COUNTED + 1),
        "most_counted": MOST_COUNTED,
        "older": last and cursor(last),
    }
    return render(request, "dashboard/calls.html", context, status=400 if search.errors else 200)


@never_cache
@login_required
def call(request: HttpRequest, sid: str) -> HttpResponse:
    found = get_object_or_404(Call, id=sid)
    timeline = Timeline(found, request.user.has_perm(SEE_PRIVATE), timezone.now())
    context = {
        "call": found,
        "timeline": timeline,
        "verdict": verdict.of(found, timeline),
        "cost": cost.show(cost.cost_usd(found)),
        "mark": RingBackMark.objects.filter(call=found).first(),
        "test": found.is_test and TestCall.objects.filter(sid=sid).first(),
        "may_transfer": not found.ended_at and _may_transfer(found),
        "awaits_transfer": _awaits_transfer(found),
    }
    return render(request, "dashboard/call.html", context)


@require_POST
@login_required
@permission_required("bridge.add_callorder", raise_exception=True)
def order(request: HttpRequest, sid: str) -> HttpResponse:
    found, asked = get_object_or_404(Call, id=sid), request.POST.get("order", "")
    if asked not in list(Order):
        raise Http404
    if found.ended_at:
        messages.error(request, "The call had already ended.")
    elif asked == Order.TRANSFER and not _may_transfer(found):
        messages.error(request, "Its agent has no number outside Steadyline to transfer to.")
    else:
        orders.give(sid, Order(asked), request.user.get_username())
    return redirect(found)


def _may_transfer(call: Call) -> bool:
    agent = Agent.objects.filter(name=call.agent_name).first()
    return agent is not None and agent.can_transfer(call.called)


def _awaits_transfer(call: Call) -> bool:
    """Returns whether Twilio may yet report a transfer's result, as it does when one ends."""
    if not call.ended_at or call.transfer_result or timezone.now() > call.ended_at + LONGEST_DIAL:
        return False
    is_last_resort = call.outcome == Outcome.LOST and _may_transfer(call)
    return call.outcome == Outcome.TRANSFERRED or is_last_resort


def _to_ring_back(request: HttpRequest) -> HttpResponse:
    """Redirects to the ring-back list or, with filters that it lacks, to the unserved calls."""
    query = {name: value for name, value in request.GET.dict().items() if value}
    del query["outcome"]
    if query.keys() <= {"agent", "tz"}:
        return redirect(reverse("ring_back", query=query))
    return redirect(reverse("calls", query=query | {"served": "no"}))


def _with_details(calls: list[Call]) -> list[tuple[Call, int]]:
    """Returns each call with its number of outages."""
    counted = Outage.objects.filter(call__in=calls).values_list("call").annotate(Count("id"))
    outages = dict(counted.order_by())
    transfers.load_results(calls)
    return [(each, outages.get(each.id, 0)) for each in calls]
