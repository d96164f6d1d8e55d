"""Pages on-call when the worker stops evaluating rules. It runs in every node."""
