from datetime import UTC, datetime

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.cache import never_cache

from alerts import samples
from alerts.metrics import METRICS, Sampled
from dashboard import snapshot
from monitoring.models import Call

PAGE_ROWS = 50


@never_cache
@login_required
def overview(request: HttpRequest) -> HttpResponse:
    context = {"sections": snapshot.sections(timezone.now()), "demo": settings.CONFIG.demo}
    return render(request, "dashboard/overview.html", context)


@never_cache
@login_required
def calls(request: HttpRequest) -> HttpResponse:
    found = Call.objects.all()
    if isinstance(metric := METRICS.get(request.GET.get("figure", "")), Sampled):
        since = datetime.fromtimestamp(int(request.GET.get("from", 0)), UTC)
        found = samples.calls_behind(metric, request.GET.get("agent"), since)
    newest = found.annotate(outage_count=Count("outages")).order_by("-started_at")
    page = Paginator(newest, PAGE_ROWS).get_page(request.GET.get("page"))
    return render(request, "dashboard/calls.html", {"page": page})


@never_cache
@login_required
def call(request: HttpRequest, sid: str) -> HttpResponse:
    return render(request, "dashboard/call.html", {"call": get_object_or_404(Call, id=sid)})
