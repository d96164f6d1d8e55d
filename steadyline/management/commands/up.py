"""`steadyline up`: runs the launcher."""

from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser

from steadyline.errors import SetupError
from steadyline.launcher import up
from steadyline.node import listening, servers

MOST_NODES = 16


class Command(BaseCommand):
    help = "Migrates, then runs web, worker and beat, and a Postgres and Redis where no URL is set."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        listening.add_options(parser)
        parser.add_argument("--nodes", type=int, default=1, help="default 1; at most one a core")

    def handle(self, *, host: str, port: int, server: str, nodes: int, **options: Any) -> None:
        if not 1 <= nodes <= MOST_NODES:
            raise SetupError(f"--nodes must be from 1 to {MOST_NODES}.")
        servers.check_installed(server)
        up.run(settings.CONFIG, host, port, server, nodes)
