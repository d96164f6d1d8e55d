"""`steadyline restore`: loads a backup into an empty database."""

from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser

from steadyline.database import backups


class Command(BaseCommand):
    help = "Loads a backup into an empty database."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **options: Any) -> None:
        backups.restore(settings.CONFIG, file)
        self.stdout.write(
            f"Restored {file}, with its users and their passwords. Now start Steadyline."
        )
