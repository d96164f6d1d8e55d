"""Builds the verdict at the top of a call's page, which says in sentences how the call went."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.template.defaultfilters import capfirst, pluralize

from bridge import causes
from bridge.causes import STEADYLINE, TWILIO, meaning
from bridge.records import Activity, Leg, MomentKind, Outcome, Result, ToolResult
from bridge.twilio.statuses import ANSWERED
from common.formatting import show
from dashboard.calls import transfers
from monitoring.models import Call, Moment, Outage, ToolRun

_LAST_PROMPTS = {
    "goodbye": "that there was technical trouble, and to call again, if they stayed for it",
    "transfer": "that there was technical trouble, and of a transfer, if they stayed for it",
}


@dataclass(frozen=True)
class Verdict:
    level: str  # "well" or a tier, which chooses the colour
    ending: str  # how the call ended
    fault: str  # whose fault that was
    heard: str  # what the caller heard
    tool: str  # whether the required tool ran
    model_faults: str  # failures of the model that caused no outage


def of(
    call: Call, outages: Sequence[Outage], moments: Sequence[Moment], runs: Sequence[ToolRun]
) -> Verdict:
    bad = call.outcome in (Outcome.LOST, Outcome.ABANDONED)
    doubtful = call.outcome == Outcome.CALLER_GONE or call.missed_tool
    troubled = bool(outages) and outages[-1].result != Result.RECOVERED
    transfer, model_faults = transfers.of(call), _model_faults(moments)
    if bad:
        level = "oncall"
    elif doubtful or troubled or model_faults:
        level = "ops"
    elif transfer:
        level = transfer.level
    else:
        level = "well" if call.outcome in (Outcome.ACTIVE, Outcome.COMPLETED) else "record"
    last = outages[-1] if outages else None
    return Verdict(
        level,
        f"{_ending(call, last)} {transfer.sentence}" if transfer else _ending(call, last),
        _fault(call, outages),
        _heard(call, last, moments),
        _tool(call, runs),
        model_faults,
    )


def _ending(call: Call, last: Outage | None) -> str:
    why = f": {meaning(last.cause).words}" if last else ""
    match call.outcome:
        case Outcome.ACTIVE if last and last.result == Result.OPEN:
            return f"The call is recovering{why}."
        case Outcome.ACTIVE:
            return "The call is in progress."
        case Outcome.LOST if last and last.result == Result.FAILED and last.cause != call.cause:
            return f"The call was lost{why}, and then {meaning(call.cause).words}."
        case Outcome.LOST:
            return f"The call was lost: {meaning(call.cause).words}."
        case Outcome.ABANDONED:
            return f"The caller hung up{_length(last)} into an outage{why}."
        case Outcome.CALLER_GONE if call.cause == causes.END_NOT_RECORDED:
            return f"The call is over, but {meaning(call.cause).words}."
        case Outcome.CALLER_GONE:
            return f"The phone call was cut off{why}."
    if call.cause == causes.OPERATOR:
        did = "began a transfer" if call.outcome == Outcome.TRANSFERRED else "ended the call"
        return f"An operator {did}."
    if call.outcome not in (Outcome.COMPLETED, Outcome.TRANSFERRED):
        return f"The call's outcome is “{call.outcome}”."
    if (chosen := meaning(call.cause)).fault == causes.NOBODY:
        return f"{capfirst(chosen.words)}."
    return f"The call was {call.outcome}."


def _length(outage: Outage | None) -> str:
    """Returns an ended outage's length with a leading space, or else an empty string."""
    if outage is None or outage.ended_at is None:
        return ""
    return f" {(outage.ended_at - outage.started_at).total_seconds():.0f} s"


def _fault(call: Call, outages: Sequence[Outage]) -> str:
    fault = meaning(outages[-1].cause).fault if outages else TWILIO
    if call.outcome == Outcome.LOST or call.cause == causes.END_NOT_RECORDED:
        fault = meaning(call.cause).fault
    elif call.outcome == Outcome.CALLER_GONE and fault != STEADYLINE:
        fault = f"the caller's own signal, {TWILIO}"
    elif not outages:
        return "No outage was detected."
    elif outages[-1].result == Result.RECOVERED:
        slowest = show(max(each.recovery_seconds or 0 for each in outages), "s")
        if len(outages) == 1:
            return f"It recovered from one outage, in {slowest}. That was down to {fault}."
        times = f"{len(outages)} outages, in {slowest} at most"
        return f"It recovered from {times}. The last was down to {fault}."
    return f"{capfirst(fault)}."


def _heard(call: Call, last: Outage | None, moments: Sequence[Moment]) -> str:
    if call.cause.startswith(causes.NEVER_REACHED_PREFIX):
        return "Nothing from Steadyline: Twilio's own error message, or the number's fallback."
    moments = [moment for moment in moments if moment.kind != MomentKind.TRANSFER]
    if moments:
        heard = _heard_on_stream(call, last, moments)
    elif call.outcome == Outcome.LOST and call.stream == 0:
        heard = "Twilio was asked to say that there was trouble."
    else:
        heard = "Nothing from the agent." if call.cause == causes.DIVERTED else "Not recorded."
    if call.transfer_result not in (None, "canceled", *ANSWERED):
        heard += " Twilio was then asked to say that nobody was available."
    return heard


def _heard_on_stream(call: Call, last: Outage | None, moments: Sequence[Moment]) -> str:
    prompts = [moment.detail for moment in moments if moment.kind == MomentKind.PROMPT]
    held = sum(moment.seconds or 0 for moment in moments if moment.kind == MomentKind.HOLD)
    parts = [f"{held:.1f} s of hold music"] if held else []
    if apologies := prompts.count("apology"):
        parts.append("an apology" if apologies == 1 else f"{apologies} apologies")
    parts += [
        f"at the end a message {_LAST_PROMPTS[kind]}"
        for kind in prompts[-1:]
        if kind in _LAST_PROMPTS
    ]
    heard_last_prompt = bool(prompts) and prompts[-1] in _LAST_PROMPTS
    if not heard_last_prompt and last and last.result != Result.RECOVERED:
        if last.leg == Leg.CALLER:
            parts.append("nothing from Steadyline once the stream had gone")
        elif not held:
            parts.append(
                "hold music" if call.activity == Activity.ON_HOLD else "silence at the end"
            )
    if not parts:
        return "The agent, with a pause at most." if last else "Only the agent."
    return f"{capfirst('; '.join(parts))}."


def _model_faults(moments: Sequence[Moment]) -> str:
    """Counts the turns that were not transcribed, and the responses that a filter stopped.

    A silence that the model chose is no fault, and nor is a turn that Steadyline ended.
    """
    kinds = [moment.kind for moment in moments]
    sentences = []
    if turns := kinds.count(MomentKind.UNTRANSCRIBED):
        sentences.append(f"{turns} of the caller's turns could not be transcribed.")
    if cut := kinds.count(MomentKind.FILTERED):
        sentences.append(f"The provider's content filter stopped {cut} answer{pluralize(cut)}.")
    return " ".join(sentences)


def _tool(call: Call, runs: Sequence[ToolRun]) -> str:
    name = call.required_tool
    if not name:
        return ""
    results = {run.result for run in runs if run.name == name}
    if ToolResult.DONE in results:
        return f"{name} ran."
    if ToolResult.UNKNOWN in results:
        return f"{name} was sent, and may or may not have taken effect. Check before you repeat it."
    if ToolResult.RUNNING in results:
        return f"{name} is running."
    if ToolResult.FAILED in results:
        return f"{name} failed."
    if ToolResult.REPEATED in results:
        return f"{name} was asked for again, and not sent. How its first run went is not recorded."
    if results:
        return f"{name} is recorded as “{min(results)}”."
    return f"{name} {'never ran' if call.ended_at else 'has not run yet'}."
