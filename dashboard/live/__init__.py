"""Pushes changes to open pages and to API clients. It runs in a node's pages process."""
