"""What the `steadyline` command prints when it cannot do its work."""

import sys

import pytest
from django.db import connection

from steadyline import cli


def test_a_database_that_is_not_migrated_gives_one_line(transactional_db, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["steadyline", "testcall"])
    monkeypatch.setattr("django.db.connections.close_all", lambda: None)
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA IF NOT EXISTS empty; SET search_path = empty")
        try:
            with pytest.raises(SystemExit, match="Run `steadyline migrate`"):
                cli.main()
        finally:
            cursor.execute("RESET search_path; DROP SCHEMA empty")
