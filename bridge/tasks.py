"""Prepares prompts in the worker, because converting audio beside live calls would disturb them."""

import asyncio
import hashlib

from celery import shared_task
from django.conf import settings
from django.db import transaction
from django.db.models import F

from bridge.agents import wav
from bridge.models import Prompt
from bridge.realtime.render import render
from common import db


@shared_task(name="bridge.tasks.prepare_prompts")
def prepare_prompts() -> None:
    # One at a time, so that a slow provider cannot take the threads that alerts need.
    with transaction.atomic():
        if db.try_lock("prompts") and (prompt := _next_prompt()):
            _prepare(prompt)


def _next_prompt() -> Prompt | None:
    in_another_voice = Prompt.objects.exclude(voice="").exclude(voice=F("agent__voice"))
    return (Prompt.objects.filter(pending=True) | in_another_voice).order_by("changed_at").first()


def _prepare(prompt: Prompt) -> None:
    """If it fails, calls keep the audio that they had."""
    done: dict[str, object] = {"pending": False, "upload": b"", "voice": "", "error": ""}
    try:
        if prompt.upload:
            audio = wav.to_ulaw(bytes(prompt.upload), prompt.kind)
        else:
            done["voice"] = prompt.agent.voice
            provider = settings.CONFIG.providers[0]
            audio = asyncio.run(render(provider, prompt.agent.profile(), prompt.text))
        done |= {"audio": audio, "digest": hashlib.sha256(audio).hexdigest()}
    except ValueError as error:
        done["error"] = str(error)
    # An admin may have changed it again meanwhile.
    Prompt.objects.filter(id=prompt.pk, changed_at=prompt.changed_at).update(**done)
