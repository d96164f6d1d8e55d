"""Judges the figures against rules, keeps incidents, and tells people."""
