"""Gauges: the metrics that are read as they stand, and not counted over samples.

Each is a function that takes a `Scope` and returns a `Finding`, or None if it has no data. The
worker reads them, and `alerts.metrics.registry` lists them with their default thresholds.
"""
