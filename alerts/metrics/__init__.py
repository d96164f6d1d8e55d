"""What a rule can watch, and how its evidence is gathered and worded.

The Celery worker runs it at each evaluation. Nodes run it to show the rules' current values.
"""
