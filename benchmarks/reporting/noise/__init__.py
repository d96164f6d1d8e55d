"""Measures how often the default rules notify when all is well, and how soon when it is not."""
