"""Says why a caller was not served: as labels for lists, and as clauses for sentences."""

from collections.abc import Sequence
from typing import NamedTuple

from bridge import causes
from bridge.records import Outcome, Wait
from dashboard.calls import tool_runs, transfers
from monitoring.models import Call, ToolRun
from monitoring.problems import Problem

NAMES = {problem: problem.replace("_", " ") for problem in Problem}
_WAITED_FOR: dict[str, str] = {
    Wait.GREETING: "the greeting",
    Wait.REPLY: "a reply",
    Wait.TOOL: "a tool",
}


class Label(NamedTuple):
    level: str  # "well" or a tier, which chooses the colour; empty for plain text
    text: str


def labels(call: Call) -> list[Label]:
    """Returns a call's problems and its transfer's result, or else that it was served."""
    if call.outcome == Outcome.ACTIVE:
        return [Label("well", call.get_activity_display())]
    transfer = transfers.of(call)
    found = [
        Label("oncall" if each in (Problem.LOST, Problem.ABANDONED) else "ops", NAMES[each])
        for each in call.problems
        if not (transfer and each is Problem.TRANSFER_UNANSWERED)  # Its own label says more.
    ]
    if call.outcome == Outcome.CALLER_GONE:
        found.append(Label("ops", "cut off"))
    if transfer:
        found.append(Label("" if transfer.level == "well" else transfer.level, transfer.label))
    if not found and call.outcome != Outcome.COMPLETED:
        return [Label("record", call.get_outcome_display())]
    return found or [Label("", "served")]


def clauses(call: Call, runs: Sequence[ToolRun]) -> list[str]:
    """Returns a clause for each of a call's problems, and one if it was cut off."""
    found = [_clause(problem, call, runs) for problem in call.problems]
    if call.cause == causes.END_NOT_RECORDED:
        found.append("how the call ended was not recorded")
    elif call.outcome == Outcome.CALLER_GONE:
        found.append("the call was cut off")
    return found


def wait(call: Call) -> str:
    """Describes the wait in which the caller hung up, as in “waiting 6 s for a reply”."""
    seconds = f" {call.waited_seconds:.0f} s" if call.waited_seconds >= 1 else ""
    return f"waiting{seconds} for {_WAITED_FOR.get(call.waited_for, 'the agent')}"


def _clause(problem: Problem, call: Call, runs: Sequence[ToolRun]) -> str:
    match problem:
        case Problem.LOST:
            return f"the call was lost, because {causes.meaning(call.cause).words}"
        case Problem.ABANDONED:
            return "the caller hung up during an outage"
        case Problem.GAVE_UP:
            return f"the caller gave up after {wait(call)}"
        case Problem.TRANSFER_UNANSWERED:
            return transfers.why_unanswered(call)
        case Problem.TOOL_FAILED:
            return f"{tool_runs.service_of(tool_runs.left_failed(runs))} failed"
