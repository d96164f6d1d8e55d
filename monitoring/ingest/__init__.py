"""Brings a node's records into Postgres. It runs in every node."""
