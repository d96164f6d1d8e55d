"""What a rule can watch, and how its evidence is read. It runs in the Celery worker."""
