"""Lets nodes agree on which of them owns a call.

Only this package reads or writes the tables `CallState` and `CallOrder`. It runs in every node, and
the Celery worker calls `cleanup` and `orders` to delete old rows.
"""
