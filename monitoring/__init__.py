"""Stores the records of calls and nodes, and turns them into figures."""
