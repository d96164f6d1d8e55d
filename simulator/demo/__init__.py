"""The demo's traffic, and the calls that `steadyline simulate` asks it for."""
