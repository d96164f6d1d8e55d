"""Gives a node its agents: their settings, phone numbers and audio clips."""
