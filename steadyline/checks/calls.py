"""Whether a call could get through: to us from Twilio, and from us to each provider."""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import aiohttp
from twilio.request_validator import RequestValidator
from yarl import URL

from bridge.call.events import Remedy
from bridge.call.profile import Profile
from bridge.directory import ANY_NUMBER
from bridge.realtime.provider import Provider
from bridge.realtime.trial import trial
from bridge.twilio.rest import Rest, RestError
from dashboard.causes import meaning
from steadyline.checks import proxy, streams
from steadyline.checks.result import Grade, Result
from steadyline.config import Config

UPGRADE_SECONDS = 10
PING_SECONDS = 5.0
_CREDENTIALS_REFUSED = 20003


async def public_url(http: aiohttp.ClientSession, config: Config) -> list[Result]:
    """The probe shows that it is this deployment that answers there."""
    url = config.public_url
    if stream := await streams.obstacle(http, url):
        found = proxy.refusal(stream)
        mend = "Check STEADYLINE_PUBLIC_URL, its DNS and certificate, the proxy and the nodes."
        if stream.status == 401:
            mend = "Use one STEADYLINE_SECRET_KEY everywhere, and pass Authorization headers on."
        return [
            Result(Grade.FAIL, "Public URL", f"{url}: {found}", mend),
            Result(Grade.SKIP, "WebSocket", "it needs the public URL"),
        ]
    reached = Result(Grade.OK, "Public URL", f"{url} reaches a node")
    if not url.startswith("https:"):
        reached = Result(
            Grade.WARN,
            "Public URL",
            f"{url} answers, but Twilio cannot reach it",
            "Set STEADYLINE_PUBLIC_URL to an https address.",
        )
    return [reached, await _upgrade(http, config)]


async def _upgrade(http: aiohttp.ClientSession, config: Config) -> Result:
    """As Twilio does it. No call starts, because it sends nothing."""
    account = config.account
    if not account.auth_token:
        return Result(Grade.FAIL, "WebSocket", "every stream is refused", "Set TWILIO_AUTH_TOKEN.")
    signature = RequestValidator(account.auth_token).compute_signature(account.stream_url, {})
    try:
        async with asyncio.timeout(UPGRADE_SECONDS):
            socket = await http.ws_connect(
                account.stream_url, headers={"X-Twilio-Signature": signature}
            )
            await socket.close()
    except (aiohttp.ClientError, TimeoutError) as error:
        status = getattr(error, "status", None)
        found = f"the upgrade failed ({f'HTTP {status}' if status else type(error).__name__})"
        mend = "Have the proxy pass WebSocket upgrades on, as the files in deploy/ do."
        if status == 403:
            mend += " If it does, restart the nodes with this TWILIO_AUTH_TOKEN and public URL."
        return Result(Grade.FAIL, "WebSocket", found, mend)
    return Result(Grade.OK, "WebSocket", "a signed stream is accepted")


async def session(provider: Provider, is_fallback: bool, profile: Profile) -> Result:
    subject = f"Agent {profile.name}{', fallback' if is_fallback else ''}"
    model, tried = (
        provider.model or profile.model,
        await trial(provider, profile, PING_SECONDS),
    )
    if failure := tried.failure:
        variables = (
            "the STEADYLINE_FALLBACK_ variables"
            if is_fallback
            else "OPENAI_API_KEY and STEADYLINE_REALTIME_URL"
        )
        mend = f"Check {variables}, the account's credit, and the agent's model and voice."
        if failure.remedy is not Remedy.GIVE_UP:
            mend = f"Check the provider's status, this machine's network, and {variables}."
        detail = f" ({failure.detail})" if failure.detail else ""
        return Result(Grade.FAIL, subject, f"{model}: {meaning(failure.cause).words}{detail}", mend)
    found, limit = f"{model} takes its settings and μ-law", profile.frozen_after_seconds
    if tried.pong_seconds is None:
        mend = "Let pings through any gateway, or a frozen session shows only as a late reply."
        return Result(Grade.WARN, subject, f"{found}, but answered no ping", mend)
    found += f"; a ping took {1000 * tried.pong_seconds:.0f} ms, against a limit of {limit:g} s"
    if 3 * tried.pong_seconds > limit:
        return Result(
            Grade.WARN,
            subject,
            found,
            "Run nodes nearer the provider, or raise the agent's limit for a frozen session.",
        )
    return Result(Grade.OK, subject, found)


async def numbers(
    http: aiohttp.ClientSession, config: Config, answered: Collection[str]
) -> list[Result]:
    """`answered` are the agents' numbers."""
    if not (config.twilio_account_sid and config.twilio_auth_token):
        return [
            Result(
                Grade.FAIL,
                "Twilio",
                "the account is not set",
                "Set TWILIO_ACCOUNT_SID and TWILIO_AUTH_TOKEN.",
            )
        ]
    try:
        owned = {each["phone_number"]: each async for each in Rest(http, config.account).numbers()}
    except RestError as error:
        mend = "Check this machine's network, and STEADYLINE_TWILIO_API_URL if it is set."
        if error.code == _CREDENTIALS_REFUSED:
            mend = "Copy TWILIO_ACCOUNT_SID and TWILIO_AUTH_TOKEN from Twilio's console again."
        return [Result(Grade.FAIL, "Twilio", str(error), mend)]
    host = URL(config.public_url).host or ""
    ours = {number for number, each in owned.items() if host in (each.get("voice_url") or "")}
    results = []
    for number in sorted((ours | set(answered)) - {ANY_NUMBER}):
        subject = f"Number {number}"
        if number not in owned:
            results.append(
                Result(
                    Grade.FAIL,
                    subject,
                    "it is not in this Twilio account",
                    "Correct it on its agent.",
                )
            )
        elif number not in answered and ANY_NUMBER not in answered:
            results.append(
                Result(
                    Grade.FAIL,
                    subject,
                    "no agent answers it",
                    "Add it to one under Settings → Agents.",
                )
            )
        else:
            faults = [
                Result(grade, subject, *words)
                for grade, *words in _webhooks(owned[number], config.public_url)
            ]
            results += faults or [Result(Grade.OK, subject, "its webhooks point here")]
    mend = f"Set a number's “A call comes in” to {config.public_url}/twilio/voice."
    return results or [Result(Grade.FAIL, "Twilio", "no number in the account points here", mend)]


def _webhooks(number: Mapping[str, Any], origin: str) -> Iterator[tuple[Grade, str, str]]:
    """What Twilio has is not quoted, because a URL can hold a password."""
    if number.get("voice_application_sid") or number.get("trunk_sid"):
        yield (
            Grade.FAIL,
            "a TwiML app or a SIP trunk takes its calls",
            "Configure it with webhooks.",
        )
        return
    for grade, name, field, method, path in (
        (Grade.FAIL, "A call comes in", "voice_url", "voice_method", "voice"),
        (Grade.WARN, "Call status changes", "status_callback", "status_callback_method", "status"),
    ):
        url = f"{origin}/twilio/{path}"
        given = (number.get(field) or "").partition("#")[0].partition("?")[0].removesuffix("/")
        if (given, (number.get(method) or "").upper()) != (url, "POST"):
            yield grade, f"“{name}” is not right", f"Set it to {url}, by HTTP POST."
    fallback = number.get("voice_fallback_url") or ""
    if not fallback or fallback.startswith(f"{origin}/"):
        mend = "Host deploy/fallback.xml elsewhere, and set it as “Primary handler fails”."
        yield Grade.WARN, "while Steadyline is down, its callers get Twilio's error message", mend
