"""The list of calls and each call's page. A node serves them."""
