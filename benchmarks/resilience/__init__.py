"""Benchmarks of how calls outlive faults."""
