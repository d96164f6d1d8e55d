"""What the caller hears, and the caller's audio that is kept for a replay.

This package is part of the call's core, so it runs in a node.
"""
