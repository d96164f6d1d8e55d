"""A node: the web process that carries calls and serves the dashboard."""
