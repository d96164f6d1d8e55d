"""Empties a node of its calls."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from bridge import causes
from bridge.call import events
from bridge.runtime.router import Mode, Router

CHECK_SECONDS = 0.25
# Long enough for a handover to wait for the end of a turn, or for the longest last resort.
LAST_CALLS_SECONDS = 25.0
# After we close a stream, Twilio still has to ask some node what to do with the caller.
LAST_WEBHOOK_SECONDS = 1.5
# A node with a successor keeps its calls this long, rather than pass them on without context.
POSTGRES_PATIENCE_SECONDS = 600.0
# A node that cannot tell whether it has a successor keeps its calls this long. The last resort
# still has to fit in before a service manager kills it.
UNSURE_PATIENCE_SECONDS = 15.0
# A tool request may take 60 s, and outlives its call.
LAST_ERRANDS_SECONDS = 65.0
LAST_COMMIT_SECONDS = 5.0


async def drain(
    router: Router,
    seconds: float,
    another_is_ready: Callable[[], Awaitable[bool | None]],
    stop_accepting: Callable[[], object],
) -> None:
    """Calls may finish for `seconds`. The rest are handed over, or get the last resort.

    `another_is_ready` gives None when it cannot tell. It is asked to the end, so that a node which
    becomes ready late still gets the calls that are left.
    """
    due_at = time_up_at = time.monotonic() + seconds
    router.mode = Mode.DRAINING
    while _is_busy(router) and time.monotonic() < time_up_at + LAST_CALLS_SECONDS:
        await asyncio.sleep(CHECK_SECONDS)
        ready = await another_is_ready()
        now = time.monotonic()
        if now < due_at + _patience_seconds(ready, router.ownership.is_well):
            time_up_at = max(time_up_at, now + CHECK_SECONDS)
        if now < time_up_at:
            router.mode = Mode.CLOSING if ready is False else Mode.DRAINING
        else:
            router.mode = Mode.HANDING_OVER if ready else Mode.CLOSED
        if router.still_sent_streams:
            stop_accepting()  # a balancer that has not noticed /readyz does notice a refusal
        for runner in router.carried():
            if router.mode is Mode.HANDING_OVER:
                runner.tell(events.HandOver())
            elif router.mode is Mode.CLOSED:
                runner.tell(events.Dismissed(causes.SHUTDOWN))
    # A balancer tries another node after a refusal, but cannot after a request has been taken.
    stop_accepting()
    await asyncio.sleep(CHECK_SECONDS)
    if router.control.running:
        await asyncio.wait(router.control.running, timeout=LAST_ERRANDS_SECONDS)
    for runner in list(router.runners.values()):
        runner.tell(events.NodeStopping())
    await router.ownership.commit(LAST_COMMIT_SECONDS)
    router.fence.release()


def _patience_seconds(another_is_ready: bool | None, postgres_is_well: bool) -> float:
    """How long past the drain time the calls stay, while things are as they are now."""
    if another_is_ready is None:
        return UNSURE_PATIENCE_SECONDS
    return POSTGRES_PATIENCE_SECONDS if another_is_ready and not postgres_is_well else 0.0


def _is_busy(router: Router) -> bool:
    # A call that has only just been answered here may yet bring its stream here.
    expected = any(
        time.time() - runner.identity.started_at < LAST_WEBHOOK_SECONDS
        for runner in router.in_progress()
    )
    last_webhook = time.monotonic() < router.last_departure_at + LAST_WEBHOOK_SECONDS
    return bool(router.carried() or router.control.running or expected or last_webhook)
