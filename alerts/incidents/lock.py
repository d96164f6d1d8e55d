"""The one lock under which incidents change, so that any number of beats, workers and operators
make one incident and one page."""

from django.db import connection


def take(wait: bool = True) -> bool:
    """Held until the transaction ends. Postgres ends that of a process which has frozen."""
    function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '15s'")
        cursor.execute(f"SELECT {function}(hashtext('steadyline incidents'))")
        return wait or bool(cursor.fetchone()[0])
