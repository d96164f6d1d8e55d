"""`steadyline backup`: writes the database to a file."""

from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser

from steadyline.database import backups


class Command(BaseCommand):
    help = "Writes the whole database to a file, also while calls go on."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **options: Any) -> None:
        backups.back_up(settings.CONFIG, file)
        self.stdout.write(f"Wrote {file}. It holds transcripts, numbers and secrets.")
