"""Builds messages, queues them in the outbox, and sends them to their destinations.

Whichever process changes an incident queues its messages. The Celery worker sends them.
"""
