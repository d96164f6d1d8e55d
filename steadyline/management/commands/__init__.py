"""One module for each `steadyline` command. Each parses its options and calls the real code."""
