"""Lets nodes agree on which of them owns a call. It runs in every node."""
