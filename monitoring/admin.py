"""The admin's pages for erasing a caller, and for listing past erasures."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.utils import timezone

from bridge.agents.phone_numbers import PhoneField
from bridge.twilio import parties
from monitoring.models import Erasure
from monitoring.privacy import erasure


class CallerField(PhoneField):
    """Takes a phone number, a SIP address or a browser client's name."""

    def to_python(self, value: Any) -> str:
        text = (value or "").strip()
        if not parties.is_address(text):
            return super().to_python(text)
        if parties.parse(text).name in ("", "client:"):
            raise forms.ValidationError("Enter the whole address, such as sip:alice@example.com.")
        if erasure.is_ambiguous(address := parties.clean(text)):
            raise forms.ValidationError(
                "Callers from several countries have this number. Enter it with its country code."
            )
        return address


class ErasureForm(forms.Form):
    caller = CallerField(
        help_text="The whole number with its country code, a SIP address, or client:NAME."
    )


@admin.register(Erasure)
class ErasureAdmin(admin.ModelAdmin[Erasure]):
    list_display = ["at", "by", "last_four", "calls"]

    def add_view(
        self, request: HttpRequest, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        """Shows how many calls the caller has, and asks first, because erasing is permanent."""
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = ErasureForm(request.POST or None)
        context = {**self.admin_site.each_context(request), "title": "Erase a caller", "form": form}
        if form.is_valid():
            caller = form.cleaned_data["caller"]
            if request.POST.get("confirmed") == caller:
                done = erasure.erase(caller, request.user.get_username(), timezone.now())
                messages.success(request, f"Erased from {done.calls} call{pluralize(done.calls)}.")
                return redirect("admin:monitoring_erasure_changelist")
            context |= {"caller": caller, "calls": erasure.calls_from(caller).count()}
        return render(request, "admin/monitoring/erase.html", context)

    def has_change_permission(self, request: HttpRequest, obj: Erasure | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Erasure | None = None) -> bool:
        return False
