from django.contrib.auth import views as auth
from django.urls import path, re_path
from django.views.generic import RedirectView

from dashboard import api, call_views, incident_views, views

urlpatterns = [
    path("", views.overview, name="overview"),
    path("favicon.ico", RedirectView.as_view(url="/static/dashboard/icon.svg")),
    path("setup/", views.set_up, name="set_up"),
    path("calls/", call_views.calls, name="calls"),
    path("calls.csv", call_views.calls, {"as_csv": True}, name="export"),
    path("calls/<slug:sid>/", call_views.call, name="call"),
    path("calls/<slug:sid>/order", call_views.order, name="order"),
    path("incidents/", incident_views.incidents, name="incidents"),
    path("incidents/<int:number>/", incident_views.incident, name="incident"),
    path("incidents/<int:number>/silence", incident_views.silence, name="silence"),
    re_path(
        r"^incidents/(?P<number>\d+)/(?P<action>acknowledge|resolve)$",
        incident_views.respond,
        name="respond",
    ),
    path("ack/<path:token>/", incident_views.acknowledge_link),
    path("runbooks/<slug:key>/", incident_views.runbook),
    path("login/", auth.LoginView.as_view(redirect_authenticated_user=True), name="login"),
    path("logout/", auth.LogoutView.as_view(), name="logout"),
    path("api/health", api.health),
    path("api/calls/<slug:sid>", api.call),
    path("api/incidents", api.incidents),
    path("api/rules", api.rules),
    path("metrics", api.metrics),
]
