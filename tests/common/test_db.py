"""The connections that threads keep, and the queries that are built once."""

import pytest
from django.db import Error, connection, connections

from bridge.models import Agent
from common import db
from common.db import QueryThreads


@pytest.fixture
def keeper(transactional_db):
    """A thread that keeps its connection, in a process with a pool of two."""
    connection.close()
    options = connection.settings_dict["OPTIONS"]
    options["pool"] = {"min_size": 2, "max_size": 2, "timeout": 1}
    connection.pool.open(wait=True)
    yield (threads := QueryThreads("keeper", keep_connections=True))
    threads.submit(connections.close_all).result()
    connection.close()
    connection.close_pool()
    del options["pool"]


def backend_of(threads):
    return threads.submit(lambda: db.fetch("SELECT pg_backend_pid()")[0][0]).result()


def end_backend(pid):
    assert db.fetch("SELECT pg_terminate_backend(%s, 5000)", [pid]) == [(True,)]


def test_kept_connection_is_there_when_the_pool_has_run_out(keeper):
    kept = backend_of(keeper)
    connection.ensure_connection()
    with pytest.raises(Error, match="couldn't get a connection"):
        backend_of(QueryThreads("other"))
    assert backend_of(keeper) == kept


def test_broken_connection_is_replaced_even_if_the_query_hides_its_error(keeper):
    def hide():
        with pytest.raises(Error):
            db.fetch("SELECT 1")

    end_backend(kept := backend_of(keeper))
    keeper.submit(hide).result()
    assert backend_of(keeper) != kept


def test_connection_that_broke_while_it_was_idle_fails_no_query(keeper, monkeypatch):
    monkeypatch.setattr(db, "TRUSTED_IDLE_SECONDS", 0)
    end_backend(kept := backend_of(keeper))
    assert backend_of(keeper) != kept


@pytest.mark.django_db
def test_built_query_keeps_its_quotes_and_percent_signs_beside_parameters():
    Agent.objects.create(name="100%s 'sure'")
    names = db.sql_of(Agent.objects.filter(name__contains="%s '").values("name"))
    sql = f"SELECT name FROM ({names}) AS names WHERE name = ANY({db.IDS})"
    assert db.fetch(sql, {"ids": db.json_list(["100%s 'sure'", "Default"])}) == [("100%s 'sure'",)]
