"""The incident and runbook pages. A node serves them."""
