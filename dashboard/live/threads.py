"""The threads on which the live pages and event streams query Postgres.

Each job has its own, so that neither slow charts nor strangers' cookies delay the live figures.
"""

from common.db import QueryThreads

SNAPSHOTS = QueryThreads("live-snapshots")
HISTORY = QueryThreads("live-history")
LOGINS = QueryThreads("live-logins")
COUNT = 3
