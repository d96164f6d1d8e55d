"""The caller's key presses: the entries that the model gets, and the masking of their digits.

This package is part of the call's core, so it runs in a node.
"""
