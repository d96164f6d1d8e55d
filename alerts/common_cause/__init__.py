"""Finds what an incident's bad calls share, and what changed before they began.

The worker runs this for messages, and nodes run it for an incident's page.
"""
