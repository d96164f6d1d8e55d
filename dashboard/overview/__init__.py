"""The overview and set-up pages. A node serves them."""
