"""Helpers that any package and any process may use. They know nothing of calls or alerts."""
