from django.contrib.auth import views as auth
from django.urls import path

from dashboard import api, views

urlpatterns = [
    path("", views.overview, name="overview"),
    path("calls/", views.calls, name="calls"),
    path("calls/<slug:sid>/", views.call, name="call"),
    path("incidents/", views.incidents, name="incidents"),
    path("incidents/<int:number>/", views.incident, name="incident"),
    path("login/", auth.LoginView.as_view(), name="login"),
    path("logout/", auth.LogoutView.as_view(), name="logout"),
    path("api/health", api.health),
    path("api/calls/<slug:sid>", api.call),
    path("api/incidents", api.incidents),
    path("metrics", api.metrics),
]
