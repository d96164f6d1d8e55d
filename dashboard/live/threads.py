"""The threads on which the live pages and event streams query Postgres."""

from common.db import QueryThreads

QUERIES = QueryThreads("live-queries", 6)
