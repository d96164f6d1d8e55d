"""The routes of the pages and the API. Lower layers link to a page by the name of its route."""

from django.contrib.auth import views as auth
from django.urls import path, re_path
from django.views.generic import RedirectView

from dashboard.api import views as api
from dashboard.calls import views as calls
from dashboard.incidents import views as incidents
from dashboard.overview import views as overview

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("favicon.ico", RedirectView.as_view(url="/static/dashboard/icon.svg")),
    path("setup/", overview.set_up, name="set_up"),
    path("calls/", calls.calls, name="calls"),
    path("calls.csv", calls.calls, {"as_csv": True}, name="export"),
    path("calls/<slug:sid>/", calls.call, name="call"),
    path("calls/<slug:sid>/order", calls.order, name="order"),
    path("incidents/", incidents.incidents, name="incidents"),
    path("incidents/<int:number>/", incidents.incident, name="incident"),
    path("incidents/<int:number>/silence", incidents.silence, name="silence"),
    re_path(
        r"^incidents/(?P<number>\d+)/(?P<action>acknowledge|resolve)$",
        incidents.respond,
        name="respond",
    ),
    path("ack/<path:token>/", incidents.acknowledge_link, name="acknowledge"),
    path("runbooks/<slug:key>/", incidents.runbook, name="runbook"),
    path("login/", auth.LoginView.as_view(redirect_authenticated_user=True), name="login"),
    path("logout/", auth.LogoutView.as_view(), name="logout"),
    path("api/health", api.health),
    path("api/calls/<slug:sid>", api.call),
    path("api/incidents", api.incidents),
    path("api/rules", api.rules),
    path("metrics", api.metrics),
]
