"""What programs read: JSON and Prometheus series. A node serves them."""
