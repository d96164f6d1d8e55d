"""`steadyline demo`: runs the launcher with the simulator."""

from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser

from steadyline.launcher import up
from steadyline.node import listening


class Command(BaseCommand):
    help = "Runs everything with simulated calls and faults, in a state folder of its own."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        listening.add_port_option(parser)

    def handle(self, *, port: int, **options: Any) -> None:
        up.run(settings.CONFIG, "127.0.0.1", port, "daphne")
