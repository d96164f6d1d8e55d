"""Prepares prompts in the worker, because converting audio on a node would disturb its calls."""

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
    """Converts or renders the prompt that has waited longest."""
    # The lock allows one such task at a time, so that a slow provider cannot occupy the worker's
    # threads, which alerts need too.
    with transaction.atomic():
        if db.try_lock("prompts") and (prompt := _next_prompt()):
            _prepare(prompt)


def _next_prompt() -> Prompt | None:
    """Returns the oldest prompt that is pending, or whose agent has changed its voice."""
    in_another_voice = Prompt.objects.exclude(voice="").exclude(voice=F("agent__voice"))
    return (Prompt.objects.filter(pending=True) | in_another_voice).order_by("changed_at").first()


def _prepare(prompt: Prompt) -> None:
    """Stores the prompt's new audio, or else the error. After an error the old audio stays."""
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
    # If an admin has edited the prompt meanwhile, this updates nothing and the prompt stays
    # pending.
    Prompt.objects.filter(id=prompt.pk, changed_at=prompt.changed_at).update(**done)
