"""Django in this process, on a Postgres of its own."""

import contextlib
import os
import tempfile
from pathlib import Path

import django
from django.core.management import call_command

from steadyline.home import Home
from steadyline.launcher import postgres, sockets
from steadyline.launcher.supervisor import Supervisor
from tests.end_to_end.product import without_settings


@contextlib.contextmanager
def database(**env):
    with tempfile.TemporaryDirectory() as folder, Supervisor() as supervisor:
        home = Home(Path(folder))
        url = postgres.start(home, sockets.make_folder(home, supervisor), supervisor)
        for name in os.environ.keys() - without_settings(os.environ):
            del os.environ[name]
        os.environ.update(env, STEADYLINE_HOME=folder, DATABASE_URL=url)
        os.environ["DJANGO_SETTINGS_MODULE"] = "steadyline.settings"
        with contextlib.chdir(folder):  # away from any .env
            django.setup()
        call_command("migrate", verbosity=0)
        yield url
