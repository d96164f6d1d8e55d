"""Reads what a node recorded of a test call, and says why a step failed and what to check."""

from dataclasses import dataclass

import aiohttp

from bridge import causes
from bridge.records import MomentKind, Outcome, Speaker
from bridge.testcalls import signatures
from common import connect_errors
from monitoring.models import Call, Moment, Outage, Turn
from monitoring.testcalls.steps import Name, NotPlacedError, StepFailedError

_PATH = "Check STEADYLINE_PUBLIC_URL, its DNS and certificate, the proxy and the nodes."
_SAME_SETTINGS = (
    "Check that the nodes and the worker have the same STEADYLINE_SECRET_KEY, "
    "STEADYLINE_PUBLIC_URL, TWILIO_AUTH_TOKEN and time, and that the proxy passes headers on."
)
# The most specific advice is given: that for the cause, for whose fault it is, or for the step.
_ADVICE_BY_CAUSE = {
    causes.RATE_LIMITED: "Check the limits of the provider's account.",
    causes.CONFIGURATION_REFUSED: "Check the agent's models, voice and tools, and its history.",
    causes.SHUTDOWN: "Check that a node is running and ready.",
}
_ADVICE_BY_FAULT = {
    causes.SET_UP: "Check OPENAI_API_KEY, the account's credit, and the agent's model.",
    causes.PROVIDER: "Check the provider's status page.",
    causes.PROVIDER_OR_NETWORK: "Check the provider's status page, and the nodes' network.",
    causes.TWILIO: "Check the proxy in front of the nodes, with `steadyline proxycheck`.",
    causes.STEADYLINE: "Check the node's log.",
}
_ADVICE_BY_STEP = {
    Name.GREETING: "Check the provider's status page, and the agent's instructions.",
    Name.TRANSCRIPT: "Check the agent's transcription model, language and speech threshold.",
    Name.REPLY: "Check the provider's status page, and the agent's instructions and tools.",
}
# A call that ended for one of these causes was stopped on purpose, or was never the agent's.
_NOT_A_TEST = {
    causes.NODE_FULL: "The node already had its most calls, and a test call does not add to them.",
    causes.NODE_OVERLOADED: "The node was too busy, and a test call does not add to its load.",
    causes.NO_AGENT: "The node did not know the agent yet. Try again in a few seconds.",
    causes.OPERATOR: "An operator ended the test call.",
}


@dataclass(frozen=True)
class Evidence:
    """What a test call's records say so far."""

    exists: bool
    has_ended: bool
    ending: str  # the cause of the call's end
    fault: str  # the cause that lost the call, or else that of its last outage
    transcript_seconds: float | None  # None until speech has been transcribed as some words
    transcription_error: str
    has_reply: bool  # The model began to speak after a turn of the caller's had ended.

    @property
    def has_whole_turn(self) -> bool:
        """Whether the reply has begun, and transcription has either given words or failed."""
        has_words = self.transcript_seconds is not None
        return self.has_reply and (has_words or bool(self.transcription_error))

    @classmethod
    def read(cls, sid: str) -> "Evidence":
        call = Call.objects.filter(id=sid).first()
        moments = {moment.kind: moment for moment in Moment.objects.filter(call_id=sid)}
        has_words = Turn.objects.filter(call_id=sid, speaker=Speaker.CALLER).exists()
        transcribed = moments.get(MomentKind.TRANSCRIBED)
        untranscribed = moments.get(MomentKind.UNTRANSCRIBED)
        outage = Outage.objects.filter(call_id=sid).values_list("cause", flat=True).last()
        return cls(
            exists=call is not None,
            has_ended=bool(call and call.ended_at),
            ending=call.cause if call else "",
            fault=call.cause if call and call.outcome == Outcome.LOST else outage or "",
            transcript_seconds=transcribed.seconds if transcribed and has_words else None,
            transcription_error=untranscribed.detail[:100] if untranscribed else "",
            has_reply=MomentKind.REPLY in moments,
        )


def of_request(step: Name, public_url: str, error: Exception) -> StepFailedError:
    """Explains a webhook or a WebSocket upgrade that raised an error."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return StepFailedError(step, connect_errors.describe(error), _PATH)
    if isinstance(error, TimeoutError):
        return StepFailedError(step, f"{public_url} did not answer in time", _PATH)
    if isinstance(error, aiohttp.WSServerHandshakeError):
        advice = "Check that the proxy passes WebSocket upgrades on"
        advice += ", and that no node runs an older release." if error.status == 403 else "."
        return StepFailedError(step, f"the upgrade was answered with HTTP {error.status}", advice)
    return StepFailedError(step, f"the connection to {public_url} broke", _PATH)


def of_answer(public_url: str, status: int, text: str) -> Exception:
    """Explains a webhook's answer that is not TwiML. Its text is never quoted."""
    if status == 403 and signatures.REFUSAL in text:
        return StepFailedError(Name.WEBHOOK, "the node refused its signature", _SAME_SETTINGS)
    if status == 403 and text.startswith("Refused: "):
        return NotPlacedError("A node of an older release answered, and it takes no test calls.")
    found = f"HTTP {status}" if status != 200 else "something other than TwiML"
    return StepFailedError(Name.WEBHOOK, f"{public_url} answered with {found}", _PATH)


def of_silence(step: Name, found: str, evidence: Evidence) -> Exception:
    """Explains a step that the node did not complete. `found` is what the caller noticed."""
    if evidence.ending in _NOT_A_TEST:
        return NotPlacedError(_NOT_A_TEST[evidence.ending])
    if not evidence.exists:
        advice = "Check the node's log, and that it can write to this deployment's Postgres."
        return StepFailedError(
            step, f"{found}, and the node has stored nothing of the call", advice
        )
    advice = _ADVICE_BY_STEP.get(step, "Check the node's log.")
    if step is Name.TRANSCRIPT and evidence.transcription_error:
        found = f"the provider could not transcribe the question ({evidence.transcription_error})"
    elif evidence.fault:
        meaning = causes.meaning(evidence.fault)
        found, advice = f"{found}, and {meaning.words}", _ADVICE_BY_FAULT.get(meaning.fault, advice)
        advice = _ADVICE_BY_CAUSE.get(evidence.fault, advice)
    elif evidence.ending:
        found = f"{found}, and {causes.meaning(evidence.ending).words}"
    return StepFailedError(step, found, advice)


def of_tools(failures: dict[str, str]) -> StepFailedError:
    found = "; ".join(f"the health URL of {name} failed ({why})" for name, why in failures.items())
    return StepFailedError(Name.TOOLS, found, "Check the service, and the tool's secret.")
