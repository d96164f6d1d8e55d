"""Deletes personal data: on an admin's request in a node, and by age in the Celery worker."""
