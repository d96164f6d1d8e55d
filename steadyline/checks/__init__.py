"""Checks of a deployment, from outside it: `proxycheck` and `doctor`."""
