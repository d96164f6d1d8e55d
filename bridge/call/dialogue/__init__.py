"""The conversation between the caller and the model: turns, responses, tools and the transcript.

This package is part of the call's core, so it runs in a node.
"""
