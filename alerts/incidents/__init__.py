"""Opens, changes and resolves incidents. No other package changes an incident.

The Celery worker evaluates the rules. Nodes apply what people do, and what the watchdog finds.
"""
