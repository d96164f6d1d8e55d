"""Records old and new values in the admin's history."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest


class AuditedAdmin(admin.ModelAdmin[Any]):
    """An admin whose history gives each changed field's old and new value, except for secrets."""

    def construct_change_message(
        self, request: HttpRequest, form: Any, formsets: Any, add: bool = False
    ) -> Any:
        changes = []
        for name in form.changed_data:
            field, new = form.fields[name], form.cleaned_data[name]
            if isinstance(field.widget, forms.PasswordInput):
                changes.append(f"{field.label}: set")
            elif add:
                changes.append(f"{field.label}: {_words(field, new)}")
            else:
                old = form.get_initial_for_field(field, name)
                changes.append(f"{field.label}: {_words(field, old)} → {_words(field, new)}")
        return ("Added. " if add else "") + ("; ".join(changes) or "Nothing changed") + "."


def _words(field: forms.Field, value: Any) -> str:
    if isinstance(field, forms.ModelChoiceField) and isinstance(value, int):
        value = field.to_python(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.10g}"
    return "none" if value in (None, "") else str(value)
