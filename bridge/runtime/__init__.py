"""Runs a node's calls on its event loop, and never blocks that loop. `Runtime` joins the parts."""
