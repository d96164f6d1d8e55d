"""Measures the figures in docs/performance.md, against the simulator on loopback."""
