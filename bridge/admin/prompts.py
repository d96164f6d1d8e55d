from typing import Any

from django import forms
from django.contrib import admin
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.html import format_html

from bridge.models import Agent, Prompt


class PromptForm(forms.ModelForm[Prompt]):
    file = forms.FileField(
        label="Or a WAV file", required=False, widget=forms.FileInput({"accept": ".wav,audio/wav"})
    )

    class Meta:
        model = Prompt
        fields = ["kind", "text"]

    def clean(self) -> Any:
        kind, text, file = map(self.cleaned_data.get, ("kind", "text", "file"))
        if self.errors or not self.has_changed():
            return self.cleaned_data
        if file:
            self.instance.upload = self._read(file, str(kind))
            self.cleaned_data["text"] = ""
        elif kind == "hold":
            self.add_error("file", "Hold music needs a file.")
        elif text:
            self.instance.upload = b""
        else:
            self.add_error("text", "Enter the text, or choose a file.")
        self.instance.pending = True
        return self.cleaned_data

    def _read(self, file: UploadedFile, kind: str) -> bytes:
        from bridge import wav  # NumPy would slow every node's start

        if (file.size or 0) > wav.FILE_LIMIT_BYTES:
            raise forms.ValidationError({"file": f"The limit is {wav.FILE_LIMIT_BYTES >> 20} MB."})
        content: bytes = file.read()
        try:
            wav.check(content, kind)
        except ValueError as error:
            raise forms.ValidationError({"file": str(error)}) from None
        return content


class PromptInline(admin.StackedInline[Prompt, Agent]):
    model = Prompt
    form = PromptForm
    extra = 1
    max_num = len(Prompt.KINDS)
    readonly_fields = ["state"]
    verbose_name_plural = "own prompts, in place of the built-in ones"

    def state(self, prompt: Prompt) -> str:
        if prompt.pk is None:
            return ""
        if prompt.pending:
            return "Waiting for the worker. Reload in a few seconds."
        kept = "the earlier audio" if prompt.digest else "the built-in audio"
        problem = f"Failed, so calls keep {kept}. {prompt.error}" if prompt.error else ""
        if not prompt.digest:
            return problem
        url = reverse("admin:bridge_prompt_audio", args=[prompt.pk])
        return format_html('<audio controls preload="none" src="{}"></audio> {}', url, problem)


def listen(request: HttpRequest, number: int) -> HttpResponse:
    from bridge import wav

    if not request.user.has_perm("bridge.view_prompt"):
        return HttpResponse(status=403)
    audio = bytes(get_object_or_404(Prompt, id=number).audio)
    return HttpResponse(wav.from_ulaw(audio), content_type="audio/wav")
