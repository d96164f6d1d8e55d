"""The threads on which open pages and streams ask Postgres."""

from common.db import QueryThreads

QUERIES = QueryThreads("live-queries", 6)
