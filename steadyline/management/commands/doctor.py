import asyncio
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand
from django.utils import timezone

from bridge.agents.cache import AgentCache
from steadyline.checks import calls, names, services, streams, twilio
from steadyline.checks.result import Grade, Result
from steadyline.config import Config

PATIENCE_SECONDS = 20


class Command(BaseCommand):
    help = (
        "Checks the set-up from end to end, and says how to mend what fails. It opens a session "
        "for each agent, but places no call and sends no message. The exit status is 1 if a check "
        "fails."
    )
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        config, self._grades = settings.CONFIG, list[Grade]()
        agent_cache = AgentCache(config.home.agents_file)
        has_database = self._in_time("Postgres", lambda: services.database(config))
        if self._show([services.broker(config)]) and has_database:
            has_database = self._in_time("Worker and beat", services.worker_and_beat, True)
        else:
            self._show([Result(Grade.SKIP, "Worker and beat", "they need Postgres and Redis")])
        agent_cache.read_cache()

        def nodes_and_agents() -> list[Result]:
            agent_cache.read_database()
            return [services.nodes()]

        has_database = has_database and self._in_time("Nodes", nodes_and_agents, True)
        asyncio.run(self._check_calls(config, agent_cache, has_database))
        if has_database:
            self._in_time("Signatures", twilio.signatures)
            self._in_time("Destinations", services.destinations)
        else:
            self._show([Result(Grade.SKIP, "Signatures and destinations", "they need Postgres")])
        failures, warnings = self._grades.count(Grade.FAIL), self._grades.count(Grade.WARN)
        self.stdout.write(f"\nFailures: {failures}. Warnings: {warnings}.")
        if failures:
            sys.exit(1)

    async def _check_calls(
        self, config: Config, agent_cache: AgentCache, has_database: bool
    ) -> None:
        async with streams.client() as http:
            self._show(await calls.public_url(http, config))
            if not agent_cache.profiles and has_database:
                mend = "Give one a number under Settings → Agents."
                self._show([Result(Grade.FAIL, "Agents", "none answers a number", mend)])
            elif not agent_cache.profiles:
                self._show([Result(Grade.SKIP, "Agents and numbers", "they need Postgres")])
                return
            agents = agent_cache.agents().values()
            self._show(names.in_use(agents, config.providers, timezone.localdate()))
            for profile in agents:
                sessions = (
                    calls.session(provider, bool(number), profile)
                    for number, provider in enumerate(config.providers)
                )
                self._show(await asyncio.gather(*sessions))
            self._show(await twilio.check(http, config.account, agent_cache.profiles))

    def _in_time(
        self, subject: str, check: Callable[[], Iterable[Result]], whatever_it_finds: bool = False
    ) -> bool:
        """Returns whether it passed, or if asked, whether it finished. A frozen server holds a
        thread for ever, so it gets one that can be left behind."""
        found: SimpleQueue[Result | Exception | None] = SimpleQueue()

        def run() -> None:
            try:
                for result in check():
                    found.put(result)
                found.put(None)
            except Exception as error:
                found.put(error)

        Thread(target=run, daemon=True).start()
        passed, reason = True, f"no answer within {PATIENCE_SECONDS} s"
        with suppress(Empty):
            while isinstance(result := found.get(timeout=PATIENCE_SECONDS), Result):
                passed &= self._show([result])
            if result is None:
                return passed or whatever_it_finds
            reason = f"the check failed ({type(result).__name__})"
        return self._show(
            [Result(Grade.FAIL, subject, reason, "Check that Postgres and Redis answer.")]
        )

    def _show(self, results: Iterable[Result]) -> bool:
        """Returns whether none failed."""
        before = self._grades.count(Grade.FAIL)
        for result in results:
            self._grades.append(result.grade)
            lines = [f"{result.grade:<5} {result.subject}: {result.found}"]
            lines += [f"      → {result.mend}"] if result.mend else []
            self.stdout.write(_masked("\n".join(lines), settings.CONFIG))
            self.stdout.flush()
        return self._grades.count(Grade.FAIL) == before


def _masked(text: str, config: Config) -> str:
    """A gateway's error can quote what it was sent."""
    account = config.account
    twilios = (*account.tokens, *account.shared_keys, account.api_secret)
    for secret in (*(each.api_key for each in config.providers), *twilios):
        text = text.replace(secret, "…") if len(secret) > 5 else text
    return text
