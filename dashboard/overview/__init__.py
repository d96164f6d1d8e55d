"""Builds the overview and the set-up page. A node serves them."""
