import asyncio
import sys
from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from bridge.directory import Directory
from steadyline.checks import calls, services, streams
from steadyline.checks.result import Grade, Result
from steadyline.config import Config


class Command(BaseCommand):
    help = (
        "Checks the set-up from end to end, and says how to mend what fails. It opens a session "
        "for each agent, but places no call and sends no message. The exit status is 1 if a check "
        "fails."
    )
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        config, self._grades = settings.CONFIG, list[Grade]()
        directory = Directory(config.home.path / "agents.json")
        has_database = self._show(services.database(config))
        if self._show([services.broker(config)]) and has_database:
            self._show(services.worker_and_beat())
        else:
            self._show([Result(Grade.SKIP, "Worker and beat", "they need Postgres and Redis")])
        if has_database:
            self._show([services.nodes()])
            directory.read_database()
        else:
            directory.read_cache()
        asyncio.run(self._check_calls(config, directory, has_database))
        skipped = Result(Grade.SKIP, "Destinations", "they need Postgres")
        self._show(services.destinations() if has_database else [skipped])
        failures, warnings = self._grades.count(Grade.FAIL), self._grades.count(Grade.WARN)
        self.stdout.write(f"\nFailures: {failures}. Warnings: {warnings}.")
        if failures:
            sys.exit(1)

    async def _check_calls(self, config: Config, directory: Directory, has_database: bool) -> None:
        async with streams.client() as http:
            self._show(await calls.public_url(http, config))
            if not directory.profiles and has_database:
                mend = "Give one a number under Settings → Agents."
                self._show([Result(Grade.FAIL, "Agents", "none answers a number", mend)])
            elif not directory.profiles:
                self._show([Result(Grade.SKIP, "Agents and numbers", "they need Postgres")])
                return
            for profile in directory.agents().values():
                sessions = (
                    calls.session(http, provider, bool(number), profile)
                    for number, provider in enumerate(config.providers)
                )
                self._show(await asyncio.gather(*sessions))
            self._show(await calls.numbers(http, config, directory.profiles))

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
    for secret in (*(each.api_key for each in config.providers), config.twilio_auth_token):
        text = text.replace(secret, "…") if len(secret) > 5 else text
    return text
