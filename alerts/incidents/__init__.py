"""Opens, changes and resolves incidents. The worker evaluates, and nodes apply what people do."""
