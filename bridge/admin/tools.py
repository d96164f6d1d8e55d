"""The admin's page for a tool."""

from typing import Any

from django import forms
from django.contrib import admin

from bridge.models import Tool


class ToolForm(forms.ModelForm[Tool]):
    """A form in which the tool's secret can be replaced or removed, but never read back."""

    remove_secret = forms.BooleanField(required=False)

    class Meta:
        widgets = {"secret": forms.PasswordInput({"autocomplete": "new-password", "size": 40})}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.secret and "secret" in self.fields:
            self.fields["secret"].help_text = "One is stored. Leave this empty to keep it."
            # The field is shown empty. Otherwise the admin's log, which incidents quote, would say
            # that the secret has changed whenever the form is saved.
            self.initial["secret"] = ""

    def clean_secret(self) -> Any:
        kept = "" if self["remove_secret"].data else self.instance.secret
        return self.cleaned_data["secret"] or kept


@admin.register(Tool)
class ToolAdmin(admin.ModelAdmin[Tool]):
    form = ToolForm
    list_display = ["name", "description", "read_only", "timeout_seconds"]

    def get_fields(self, request: Any, obj: Tool | None = None) -> Any:
        fields = ["name", "description", "parameters", "url", "health_url"]
        fields += ["timeout_seconds", "read_only"]
        # Django shows a read-only user each field's value whatever its widget, so such a user must
        # not get the secret's field at all.
        if obj is not None and not self.has_change_permission(request, obj):
            return fields
        return [*fields, "secret_header", "secret", *(["remove_secret"] if obj else [])]
