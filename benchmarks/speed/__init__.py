"""Benchmarks of what a call costs, and of what may delay its audio."""
