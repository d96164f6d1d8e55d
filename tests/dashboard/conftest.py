import pytest
from django.utils import timezone

from tests.records import at


@pytest.fixture
def at_minute_one(db, monkeypatch):
    monkeypatch.setattr(timezone, "now", lambda: at(60))


@pytest.fixture
def viewer(client, django_user_model, at_minute_one):
    """Returns a client that is logged in as a user with no permissions."""
    client.force_login(django_user_model.objects.create_user("viewer"))
    return client
