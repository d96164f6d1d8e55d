"""The URLs that Django serves. `asgi` serves Twilio's URLs and the streams ahead of these."""

from django.contrib import admin
from django.urls import include, path

urlpatterns = [path("admin/", admin.site.urls), path("", include("dashboard.urls"))]
