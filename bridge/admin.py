from typing import Any

from django import forms
from django.contrib import admin

from bridge.models import Agent, PhoneNumber
from bridge.numbers import PhoneField


class PhoneNumberForm(forms.ModelForm[PhoneNumber]):
    class Meta:
        model = PhoneNumber
        fields = ["number"]
        field_classes = {"number": PhoneField}


class PhoneNumberInline(admin.TabularInline[PhoneNumber, Agent]):
    model = PhoneNumber
    form = PhoneNumberForm
    extra = 1


class AgentForm(forms.ModelForm[Agent]):
    class Meta:
        field_classes = {"transfer_number": PhoneField}

    def clean_transfer_number(self) -> Any:
        number = self.cleaned_data["transfer_number"]
        if PhoneNumber.objects.filter(number=number).exists():
            raise forms.ValidationError("An agent answers this number, so the call would loop.")
        return number


@admin.register(Agent)
class AgentAdmin(admin.ModelAdmin[Agent]):
    form = AgentForm
    inlines = [PhoneNumberInline]
    list_display = ["name", "answers", "language", "voice", "model"]
    fieldsets = [
        (
            None,
            {"fields": ["name", "instructions", "speaks_first", "greeting", "language", "voice"]},
        ),
        ("Calls", {"fields": ["answers_any_number", "transfer_number"]}),
        ("Model", {"fields": ["model", "transcription_model", "reset_after_seconds"]}),
    ]

    def answers(self, agent: Agent) -> str:
        numbers = [assigned.number for assigned in agent.numbers.all()]
        return ", ".join(numbers + ["any other number"] * agent.answers_any_number) or "nothing"
