"""The one lock under which incidents change, so that any number of beats, workers and operators
make one incident and one page."""

from common import db

NAME = "incidents"
LONGEST_IDLE_SECONDS = 15


def take(wait: bool = True) -> bool:
    """Takes the lock until the transaction ends. Without `wait`, returns False if it is held."""
    db.end_transaction_if_idle(LONGEST_IDLE_SECONDS)
    if not wait:
        return db.try_lock(NAME)
    db.lock(NAME)
    return True
