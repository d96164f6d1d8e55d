"""The endpoints for programs: JSON, Prometheus series and the probe. A node serves them."""
