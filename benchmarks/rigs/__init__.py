"""What the benchmarks share: deployments, load, made-up history, and the printing of tables."""
