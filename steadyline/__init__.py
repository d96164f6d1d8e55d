"""The Django project: configuration, the launcher, and the wiring of the other packages."""
