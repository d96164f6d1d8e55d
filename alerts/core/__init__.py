"""The logic of alerts, which the Celery worker runs. It has no I/O, no Django and no clock."""
