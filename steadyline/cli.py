"""The `steadyline` command: Django's `manage.py`, with set-up mistakes told in one line."""

import os
import sys

from django.conf import settings
from django.core.management import execute_from_command_line
from django.db import OperationalError

from steadyline.errors import SetupError, first_line

DEMO_COMMANDS = ("demo", "simulate")


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "steadyline.settings"
    if sys.argv[1:2] and sys.argv[1] in DEMO_COMMANDS:
        os.environ["STEADYLINE_DEMO"] = "1"
    try:
        execute_from_command_line(["steadyline", *sys.argv[1:]])
    except SetupError as error:
        sys.exit(f"steadyline: {error}")
    except OperationalError as error:
        if not settings.CONFIG.database_url:
            sys.exit(f"steadyline: {settings.CONFIG.not_running('DATABASE_URL')}")
        sys.exit(f"steadyline: Postgres: {first_line(error)}")
