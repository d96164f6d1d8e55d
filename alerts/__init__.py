"""Evaluates rules against the metrics, keeps incidents, and notifies ops and on-call.

The Celery worker evaluates and sends. Nodes serve the admin, apply what people do about an
incident, and run the watchdog.
"""
