"""Turns records into figures. Start at `definitions`.

The Celery worker writes the roll-ups. Nodes and the worker read them, and the records.
"""
