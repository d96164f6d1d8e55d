"""Pushes changes to open pages and to API clients. It runs on a node's event loop."""
