"""Pages on-call when the worker stops evaluating rules. It runs on a thread in every node.

The watchdog needs neither Celery, Redis nor Postgres. It caches its configuration in the state
folder, and leaves a copy there of each message that it has sent. Any node records those messages
in Postgres when it can, and the worker then sends the all-clear as for any other incident.
"""
