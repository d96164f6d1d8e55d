"""Sets up, backs up and restores the database. Management commands run it."""
