"""Finds out how many calls a node can carry with their audio on time. It runs on the event loop.

`meter` measures the loop, `estimator` judges the measurements, and `places` lets new calls in as
fast as that judgement allows.
"""
