"""The made-up history of the demo and the benchmarks."""

import re
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from django.db.models import F

from monitoring.ingest import assessment
from monitoring.models import Call, Moment, Node, ToolRun
from monitoring.problems import HAS
from steadyline.database.made_up import records
from steadyline.database.made_up.records import History, MadeUpAgent, Minute, Trouble

pytestmark = pytest.mark.django_db
NOW = datetime(2027, 1, 6, 12, tzinfo=UTC)
EVERY_TROUBLE = History(
    name="past",
    calls=600,
    until=NOW,
    minutes=[Minute(1, trouble) for trouble in Trouble for _ in range(12)],
    agents=[
        MadeUpAgent(name, "+12025550100", weight, "gpt-realtime", "whisper-1")
        for name, weight in (("Large", 4), ("Small", 1))
    ],
    providers=("first.example", "second.example"),
    releases=("1", "2"),
    nodes=2,
    sample_seconds=60,
)


def test_derived_columns_are_those_that_the_assessment_derives():
    records.store(EVERY_TROUBLE)
    assert [problem for problem, has in HAS.items() if not Call.objects.filter(has)] == []
    assert set(ToolRun.objects.values_list("service_failed", flat=True)) == {True, False, None}
    assert assessment.assess(list(Call.objects.values_list("id", flat=True))) == []


def test_calls_are_fictional_and_in_the_past_and_follow_the_weights():
    records.store(replace(EVERY_TROUBLE, minutes=[Minute(0)] * 30 + [Minute(1)] * 30))
    calls = list(Call.objects.all())
    assert len(calls) == EVERY_TROUBLE.calls
    assert all(re.fullmatch(r"\+1[2-9]\d\d55501\d\d", call.caller) for call in calls)
    assert len({call.caller for call in calls}) < len(calls)
    assert all(NOW - 30 * records.MINUTE <= call.ended_at <= NOW for call in calls)
    assert 3 < Counter(call.agent_name for call in calls)["Large"] / (len(calls) / 5) < 5
    assert {call.node_id for call in calls} == set(Node.objects.values_list("id", flat=True))
    assert not Moment.objects.filter(as_of__gt=NOW)
    assert not Moment.objects.exclude(kind="transfer").filter(as_of__gt=F("call__ended_at"))
