"""Adds the records that no node could write.

It runs in the Celery worker. Nodes call `dead_nodes` when they store or rescue a call.
"""
