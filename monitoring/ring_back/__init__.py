"""Works out which callers wait to be rung back, and records which are done. A node runs it."""
