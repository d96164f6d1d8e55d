import pytest

from bridge.directory import Directory
from bridge.models import Agent
from bridge.numbers import to_e164
from tests.forms import admin_form


@pytest.mark.parametrize(
    "typed",
    [
        "+819012345678",
        "+81 90-1234-5678",
        "+81 (0)90 1234 5678",
        "＋８１ ９０ １２３４ ５６７８",
        "tel:+81-90-1234-5678",
    ],
)
def test_numbers_as_people_type_them(typed):
    assert to_e164(typed) == "+819012345678"


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("090-1234-5678", "country code"),
        ("+1 202 555", "digits"),
        ("+1 202 555 0100 x12", "extension"),
    ],
)
def test_numbers_that_cannot_be_dialled(typed, reason):
    with pytest.raises(ValueError, match=reason):
        to_e164(typed)


def add_agent(client, **fields):
    url = "/admin/bridge/agent/add/"
    return client.post(url, admin_form(client, url) | {"instructions": "Help."} | fields)


def test_agent_added_in_the_admin_answers_its_number(admin_client, tmp_path):
    fields = {"name": "Tokyo", "language": "ja", "numbers-0-number": "+81 3-1234-5678"}
    assert add_agent(admin_client, **fields).status_code == 302
    directory = Directory(tmp_path / "agents.json")
    directory.refresh()
    assert directory.find("+81312345678").name == "Tokyo"
    assert directory.find("+12025550100").name == "Default"

    without_postgres = Directory(tmp_path / "agents.json")
    without_postgres.read_cache()
    assert without_postgres.profiles == directory.profiles


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"numbers-0-number": "+1 (202) 555-0100"}, "already answers this number"),
        ({"transfer_number": "+1 202 555 0100"}, "would loop"),
        ({"answers_any_number": "on"}, "already answers any number"),
        ({"hold_after_seconds": "-1"}, "greater than or equal to 0.1"),
        ({"speech_threshold": "50"}, "less than or equal to 0.95"),
        ({"diverts_calls": "on"}, "Enter a transfer number"),
        ({"language": "JA"}, "two small letters"),
    ],
)
def test_admin_refuses_with_a_reason(admin_client, fields, reason):
    Agent.objects.get().numbers.create(number="+12025550100")
    assert reason in add_agent(admin_client, name="Second", **fields).text
    assert Agent.objects.count() == 1
