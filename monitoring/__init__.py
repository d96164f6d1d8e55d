"""Stores the records of calls and nodes, and turns them into figures.

Nodes run `ingest`. The Celery worker runs the roll-ups, the repairs and retention, from `tasks`.
"""
