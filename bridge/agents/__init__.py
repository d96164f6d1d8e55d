"""Provides the agents' settings, phone numbers and audio clips.

Nodes read agents through `cache`. The worker converts uploaded prompts with `wav`.
"""
