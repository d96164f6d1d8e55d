"""The model leg: which Realtime session is in use, how its faults are detected, and when it is
replaced.

This package is part of the call's core, so it runs in a node.
"""
