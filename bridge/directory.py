"""Which agent answers which number.

Calls read this from memory. A thread refreshes it from Postgres, and keeps a copy on disk so that
a node that starts while Postgres is away can still answer.
"""

import logging
import threading
import time
from dataclasses import replace
from pathlib import Path

import orjson
from django.db import Error, close_old_connections

from bridge.call.profile import Profile
from bridge.files import write_private
from bridge.models import Agent

logger = logging.getLogger(__name__)

ANY_NUMBER = "*"
REFRESH_SECONDS = 2.0


class Directory:
    def __init__(self, cache: Path) -> None:
        self.refreshed = threading.Event()
        self._cache = cache
        self.profiles: dict[str, Profile] = {}

    def find(self, called: str) -> Profile | None:
        profiles = self.profiles
        profile = profiles.get(called) or profiles.get(ANY_NUMBER)
        if profile and (profile.transfer_number == called or profile.transfer_number in profiles):
            # That transfer would ring back into us, and fail again without end.
            return replace(profile, transfer_number="")
        return profile

    def start(self) -> None:
        self.read_cache()
        threading.Thread(target=self._refresh_for_ever, name="agents", daemon=True).start()

    def read_cache(self) -> None:
        try:
            cached = orjson.loads(self._cache.read_bytes())
            self.profiles = {number: Profile(**fields) for number, fields in cached.items()}
        except FileNotFoundError:
            pass
        except (OSError, ValueError, TypeError) as error:
            logger.warning("Ignored the cached agents in %s: %s", self._cache, error)

    def refresh(self) -> None:
        profiles: dict[str, Profile] = {}
        for agent in Agent.objects.prefetch_related("numbers"):
            numbers = [assigned.number for assigned in agent.numbers.all()]
            if agent.answers_any_number:
                numbers.append(ANY_NUMBER)
            profiles |= dict.fromkeys(numbers, agent.profile())
        changed = profiles != self.profiles
        self.profiles = profiles
        self.refreshed.set()
        if changed:
            write_private(self._cache, orjson.dumps(profiles))

    def _refresh_for_ever(self) -> None:
        failing = False
        while True:
            try:
                self.refresh()
                failing = False
            except (Error, OSError) as error:
                if not failing:
                    logger.warning("Could not refresh the agents; using the last known: %s", error)
                failing = True
            close_old_connections()
            time.sleep(REFRESH_SECONDS)
