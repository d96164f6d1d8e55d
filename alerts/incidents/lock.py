"""The lock under which incidents change.

Because of the lock, any number of beats, workers and operators open an incident only once and page
on-call only once.
"""

from common import db

NAME = "incidents"
# If the holder freezes for this long, Postgres ends its transaction, which frees the lock.
LONGEST_IDLE_SECONDS = 15


def take(wait: bool = True) -> bool:
    """Takes the lock until the transaction ends. Without `wait`, returns False if it is held."""
    db.end_transaction_if_idle(LONGEST_IDLE_SECONDS)
    if not wait:
        return db.try_lock(NAME)
    db.lock(NAME)
    return True
