import pytest


@pytest.fixture
def webhooks(db, configure):
    """Gives each audience a destination, to which nothing is sent."""
    configure(webhooks={name: f"http://127.0.0.1:1/{name}" for name in ("ops", "oncall")})
