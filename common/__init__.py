"""Helpers that every other package may use. Nothing here knows about calls, alerts or pages."""
