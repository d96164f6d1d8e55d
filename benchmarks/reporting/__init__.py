"""Benchmarks of alerts, pages and reports."""
