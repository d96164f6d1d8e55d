from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.cache import never_cache

from alerts.models import Incident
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
    newest = Call.objects.annotate(outage_count=Count("outages")).order_by("-started_at")
    page = Paginator(newest, PAGE_ROWS).get_page(request.GET.get("page"))
    return render(request, "dashboard/calls.html", {"page": page})


@never_cache
@login_required
def call(request: HttpRequest, sid: str) -> HttpResponse:
    return render(request, "dashboard/call.html", {"call": get_object_or_404(Call, id=sid)})


@never_cache
@login_required
def incidents(request: HttpRequest) -> HttpResponse:
    newest = Incident.objects.select_related("rule")
    page = Paginator(newest, PAGE_ROWS).get_page(request.GET.get("page"))
    return render(request, "dashboard/incidents.html", {"page": page})


@never_cache
@login_required
def incident(request: HttpRequest, number: int) -> HttpResponse:
    found = get_object_or_404(Incident, id=number)
    return render(request, "dashboard/incident.html", {"incident": found})
