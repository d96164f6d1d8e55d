"""Builds the Prometheus series of each agent's latest test call that passed or failed."""

from prometheus_client.core import GaugeMetricFamily, Metric

from bridge.models import Agent
from monitoring.models.testcalls import TestCall
from monitoring.testcalls import results
from monitoring.testcalls.steps import Step


def families() -> list[Metric]:
    passed = _gauge("passed", "1 if the agent's latest test call passed, and 0 if it failed.")
    in_a_row = _gauge("failed_in_a_row", "Test calls that have failed in a row, on a schedule.")
    ended = _gauge("timestamp_seconds", "When the agent's latest test call ended.")
    times = _gauge("step_seconds", "The time of each step that it passed.", "step")
    calls = results.latest(Agent.objects.all(), results.JUDGED)
    for call in calls.values("agent__name", "result", "failed_in_a_row", "ended_at", "steps"):
        agent = call["agent__name"]
        passed.add_metric([agent], int(call["result"] == TestCall.Result.PASSED))
        in_a_row.add_metric([agent], call["failed_in_a_row"])
        if call["ended_at"]:
            ended.add_metric([agent], call["ended_at"].timestamp())
        for step in Step.decode(call["steps"]):
            if step.seconds is not None:
                times.add_metric([agent, step.name], step.seconds)
    return [passed, in_a_row, ended, times]


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"steadyline_test_call_{name}", meaning, labels=["agent", *labels])
