"""The work list of callers to ring back. A node serves it."""
