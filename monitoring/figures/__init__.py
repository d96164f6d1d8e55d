"""Turns records into figures. The worker writes the roll-ups, and any process reads them."""
