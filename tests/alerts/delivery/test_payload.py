"""The bodies of messages."""

import json
import re
from pathlib import Path

from alerts.delivery import payload
from alerts.delivery.senders import Body
from alerts.models import Destination
from tests.records import at

MANUAL = Path(__file__).parents[3] / "docs" / "destinations.md"


def test_body_has_exactly_the_documented_keys():
    documented = json.loads(re.search(r"```json\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    built = payload.new("heap", "Heap", "oncall", 7, at(0))
    assert list(documented) == list(Body.__annotations__) == list(built)


def test_pagerdutys_test_resolves_the_alert_that_it_opens():
    destination = Destination(name="pager", kind="pagerduty", audience="oncall")
    test, all_clear = payload.for_test(destination, "kim", at(0))
    assert (test["state"], all_clear["state"]) == ("firing", "resolved")
    assert test["dedup_key"] == all_clear["dedup_key"]
    assert test["id"] != all_clear["id"]
