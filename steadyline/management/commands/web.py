"""`steadyline web`: runs one node."""

import argparse
import socket
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser
from django.db import connection

from steadyline.launcher.link import NodeLink
from steadyline.node import listening, servers

# Under ASGI each request has its own thread, and so its own connection. The pool limits their
# number. It stops reconnecting early, because its backoff would otherwise outlast a fault by
# minutes.
POOL = {"min_size": 2, "max_size": 12, "timeout": 5, "reconnect_timeout": 3}


class Command(BaseCommand):
    help = "Runs one node in this process: it carries calls and serves the pages."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        listening.add_options(parser)
        parser.add_argument("--fd", type=int, help=argparse.SUPPRESS)
        parser.add_argument("--link-fd", type=int, help=argparse.SUPPRESS)

    def handle(self, *, host: str, port: int, server: str, fd: int | None, **options: Any) -> None:
        if not settings.CONFIG.database_url:
            raise settings.CONFIG.not_running("DATABASE_URL")
        servers.check_installed(server)
        listener = listening.listen(host, port) if fd is None else socket.socket(fileno=fd)
        listener.setblocking(False)
        if "STEADYLINE_PUBLIC_URL" not in settings.CONFIG.given:
            settings.CONFIG = replace(settings.CONFIG, public_url=listening.local_url(listener))
        connection.settings_dict["OPTIONS"]["pool"] = POOL
        launcher = NodeLink(options["link_fd"]) if options["link_fd"] else None
        servers.run(server, settings.CONFIG, listener, launcher)
