import pytest


@pytest.fixture
def webhooks(db, configure):
    """Both audiences have a destination. Nothing is sent to it."""
    configure(webhooks={name: f"http://127.0.0.1:1/{name}" for name in ("ops", "oncall")})
