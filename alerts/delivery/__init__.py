"""Queues messages in the outbox, and sends them from the Celery worker."""
