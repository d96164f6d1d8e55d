"""Adds the records that no node could write. It runs in the Celery worker."""
