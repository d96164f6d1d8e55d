from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser

from steadyline import listening, servers
from steadyline.launcher import up


class Command(BaseCommand):
    help = "Migrates, then runs web, worker and beat, and a Postgres and Redis where no URL is set."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        listening.add_options(parser)

    def handle(self, *, host: str, port: int, server: str, **options: Any) -> None:
        servers.check_installed(server)
        up.run(settings.CONFIG, host, port, server)
