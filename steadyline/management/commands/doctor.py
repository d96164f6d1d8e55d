"""`steadyline doctor`: checks a deployment. The checks are in `steadyline.checks`."""

import sys
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from steadyline.checks.doctor import Doctor


class Command(BaseCommand):
    help = (
        "Checks the set-up from end to end, and says how to fix what fails. It opens a session "
        "for each agent, but places no call and sends no message. The exit status is 1 if a check "
        "fails."
    )
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        if not Doctor(settings.CONFIG, self.stdout).run():
            sys.exit(1)
