"""The pages and the Prometheus series of test calls. Nodes serve them."""
