"""Checks that a provider accepts an agent's configuration, and hears and transcribes speech."""

from bridge.agents import clips
from bridge.call.events import Remedy
from bridge.call.profile import Profile
from bridge.causes import NO_API_KEY, meaning
from bridge.realtime.provider import Provider
from bridge.realtime.standalone.probe import probe
from steadyline.checks.result import Grade, Named, Result


async def check(provider: Provider, is_fallback: bool, profile: Profile) -> Result:
    """Probes one provider with one agent's settings, and grades the result."""
    subject = Named("Fallback of agent" if is_fallback else "Agent", profile.name)
    model = provider.model or profile.model
    probed = await probe(provider, profile, speech=clips.audio(profile.language).filler)
    if failure := probed.failure:
        if failure.cause == NO_API_KEY:
            advice = "Set it in .env or the environment, and restart."
            return Result(Grade.FAIL, subject, failure.detail, advice)
        variables = (
            "the STEADYLINE_FALLBACK_ variables"
            if is_fallback
            else "OPENAI_API_KEY and STEADYLINE_REALTIME_URL"
        )
        advice = f"Check {variables}, the account's credit, and the agent's model and voice."
        if failure.remedy is not Remedy.GIVE_UP:
            advice = f"Check the provider's status, this machine's network, and {variables}."
        detail = f" ({failure.detail})" if failure.detail else ""
        return Result(
            Grade.FAIL, subject, f"{model}: {meaning(failure.cause).words}{detail}", advice
        )
    if not probed.speech_detected:
        advice = "Lower the agent's speech threshold, or check the provider's status."
        return Result(
            Grade.FAIL, subject, f"{model} detected no speech in a spoken sentence", advice
        )
    if probed.transcript is None:
        transcriber = provider.transcription_model or profile.transcription_model
        why = probed.transcription_error or "no answer"
        where = "STEADYLINE_FALLBACK_TRANSCRIPTION_MODEL" if is_fallback else "the agent's form"
        advice = f"Check the transcription model in {where}. On Azure it needs its own deployment."
        return Result(
            Grade.FAIL, subject, f"{transcriber} did not transcribe speech ({why})", advice
        )
    found = f"{model} takes its settings and μ-law, and transcribes speech"
    limit = profile.frozen_after_seconds
    if probed.pong_seconds is None:
        advice = "Let pings through any gateway, or a frozen session shows only as a late reply."
        return Result(Grade.WARN, subject, f"{found}, but answered no ping", advice)
    if 3 * probed.pong_seconds > limit:
        return Result(
            Grade.WARN,
            subject,
            f"{found}, but a ping took over a third of the limit of {limit:g} s",
            "Run nodes nearer the provider, or raise the agent's limit for a frozen session.",
        )
    found += f"; a ping took {1000 * probed.pong_seconds:.0f} ms, against a limit of {limit:g} s"
    return Result(Grade.OK, subject, found)
