"""Keeps child processes running. The launcher does so for nodes, and a node for its children."""
