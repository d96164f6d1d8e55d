"""Pushes changes to open pages and to programs. It runs on a node's event loop."""
