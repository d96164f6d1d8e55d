"""Asks a running demo for calls, on behalf of `steadyline simulate`."""

import asyncio
import base64
from collections.abc import Callable, Sequence
from pathlib import Path

import aiohttp

from simulator import loopback, ulaw
from simulator.demo import control
from simulator.demo.call_plan import Plan, Report

# Calls start this far apart, as callers do not all dial in the same instant.
STAGGER_SECONDS = 0.1
# For the webhooks before and after the conversation.
MARGIN_SECONDS = 90


class SimulationError(Exception):
    """A call could not be placed or saved. The message is for the user."""


async def place_calls(
    simulator_url: str,
    auth_token: str,
    plan: Plan,
    recordings: Sequence[Path | None],
    on_report: Callable[[Report, Path | None], None],
) -> list[Report]:
    """Places one call for each path in `recordings`, and saves what its caller heard there."""

    async def place(number: int, path: Path | None) -> Report:
        await asyncio.sleep(number * STAGGER_SECONDS)
        report, recording = await _request(http, simulator_url, auth_token, plan, path is not None)
        if path:
            try:
                ulaw.write_wav(path, recording)
            except OSError as error:
                raise SimulationError(f"Cannot write {path}: {error.strerror}.") from None
        on_report(report, path)
        return report

    async with loopback.client() as http:
        tasks = [asyncio.create_task(place(*each)) for each in enumerate(recordings)]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()


async def _request(
    http: aiohttp.ClientSession, simulator_url: str, auth_token: str, plan: Plan, record: bool
) -> tuple[Report, bytes]:
    body = {
        "seconds": plan.seconds,
        "fault": plan.fault,
        "at_seconds": plan.at_seconds,
        "speech": base64.b64encode(plan.speech or b"").decode(),
        "caller": plan.caller,
        "record": record,
    }
    try:
        async with http.post(
            simulator_url + control.PATH,
            json=body,
            headers={"Authorization": f"Bearer {auth_token}"},
            timeout=aiohttp.ClientTimeout(plan.limit_seconds + MARGIN_SECONDS),
        ) as response:
            if response.status != 200:
                raise SimulationError(f"The demo refused the call: {await response.text()}")
            reply = await response.json()
    except (aiohttp.ClientError, TimeoutError):
        message = f"The demo at {simulator_url} does not answer. Is `steadyline demo` running?"
        raise SimulationError(message) from None
    return Report(**reply["report"]), base64.b64decode(reply["recording"])
