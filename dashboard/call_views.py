"""Finding calls, reading one, and giving orders to a live one."""

from contextlib import suppress
from datetime import datetime

from django.contrib import messages
from django.contrib.auth.decorators import login_required, permission_required
from django.db.models import Count, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from bridge.call.events import Order
from bridge.models import Agent, CallOrder, PhoneNumber
from dashboard import export, verdict
from dashboard.search import FIGURES, RING_BACK, Search
from dashboard.timeline import Timeline
from monitoring import figures
from monitoring.models import LAST_FOUR, Call, Outage

PAGE_ROWS = 50
MOST_COUNTED = 1000
SEE_PRIVATE = "monitoring.view_transcript"


@never_cache
@login_required
def calls(request: HttpRequest, as_csv: bool = False) -> HttpResponse:
    may_see = request.user.has_perm(SEE_PRIVATE)
    search = Search(request.GET, may_see)
    found = search.calls() if search.is_valid() else Call.objects.none()
    if as_csv and search.is_valid():
        if not found.order_by()[export.MOST_ROWS :].exists():
            headers = {"Content-Disposition": 'attachment; filename="calls.csv"'}
            content = export.csv(found, may_see, search.zone)
            return HttpResponse(content, "text/csv; charset=utf-8", headers=headers)
        search.add_error(
            None, f"An export holds {export.MOST_ROWS:,} calls at most. Narrow the search."
        )
    rows = list(_older(found, request.GET.get("before", ""))[: PAGE_ROWS + 1])
    if [call.id.lower() for call in rows] == [request.GET.get("q", "").strip().lower()]:
        return redirect(rows[0])
    last = rows[PAGE_ROWS - 1] if rows[PAGE_ROWS:] else None
    whole = last is None and "before" not in request.GET
    search.offer_choices()
    context = {
        "search": search,
        "figure": FIGURES.get(request.GET.get("figure", "")),
        "ring_back": request.GET.get("outcome") == RING_BACK,
        "rows": _with_details(rows[:PAGE_ROWS]),
        "count": len(rows) if whole else found.order_by()[: MOST_COUNTED + 1].count(),
        "most_counted": MOST_COUNTED,
        "older": last and f"{last.started_at.isoformat()}/{last.id}",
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
        "verdict": verdict.of(found, timeline.outages, timeline.moments, timeline.runs),
        "may_transfer": not found.ended_at and _may_transfer(found),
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
        CallOrder.objects.create(sid=sid, order=asked, given_by=request.user.get_username())
    return redirect(found)


def _may_transfer(call: Call) -> bool:
    agents = Agent.objects.filter(name=call.agent_name).exclude(
        transfer_number__in=["", call.called]
    )
    return agents.exclude(transfer_number__in=PhoneNumber.objects.values("number")).exists()


def _older(calls: QuerySet[Call], cursor: str) -> QuerySet[Call]:
    """Pages go by the last call shown. An offset would slow down, and shift as calls come in."""
    time, _, sid = cursor.replace("\0", "").partition("/")
    with suppress(ValueError):
        at = datetime.fromisoformat(time)
        return calls.filter(Q(started_at__lt=at) | Q(id__lt=sid), started_at__lte=at)
    return calls


def _with_details(calls: list[Call]) -> list[tuple[Call, int, str]]:
    """Each with its outages, and for a caller who was let down, any later call that went well."""
    counted = Outage.objects.filter(call__in=calls).values_list("call").annotate(Count("id"))
    outages = dict(counted.order_by())
    let_down = [c for c in calls if c.outcome in ("lost", "abandoned") and c.caller[-4:].isdigit()]
    since = Q(pk__in=[])
    for each in let_down:
        since |= Q(last_four=each.caller[-4:], caller=each.caller, started_at__gt=each.started_at)
    later = Call.objects.alias(last_four=LAST_FOUR).filter(since, outcome__in=figures.WENT_WELL)
    served = {
        each.caller: each for each in later.order_by("started_at").only("caller", "started_at")
    }
    rang_again = {
        each.id: served[each.caller].id
        for each in let_down
        if each.caller in served and served[each.caller].started_at > each.started_at
    }
    return [(each, outages.get(each.id, 0), rang_again.get(each.id, "")) for each in calls]
