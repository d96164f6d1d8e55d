"""Runs calls on a node's event loop, and never blocks it."""
