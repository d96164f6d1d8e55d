"""Empties a node of its calls."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from bridge.call import events
from bridge.switchboard import Mode, Switchboard

CHECK_SECONDS = 0.25
# Long enough for a handover to wait for the end of a turn, or for the longest last resort.
LAST_CALLS_SECONDS = 25.0
# After we close a stream, Twilio still has to ask some node what to do with the caller.
LAST_WEBHOOK_SECONDS = 1.5


async def drain(
    switchboard: Switchboard, seconds: float, another_is_ready: Callable[[], Awaitable[bool]]
) -> None:
    """Calls may finish for `seconds`. The rest are handed over, or get the last resort."""
    time_up_at = time.monotonic() + seconds
    switchboard.mode = Mode.DRAINING
    while (now := time.monotonic()) < time_up_at + LAST_CALLS_SECONDS:
        # A call that has only been answered here may yet bring its stream here.
        expected = any(
            time.time() - line.identity.started_at < LAST_WEBHOOK_SECONDS
            for line in switchboard.in_progress()
        )
        busy = switchboard.carried() or switchboard.errands.running or expected
        if not busy and now > switchboard.last_departure_at + LAST_WEBHOOK_SECONDS:
            break
        await asyncio.sleep(CHECK_SECONDS)
        if switchboard.mode is not Mode.CLOSED:
            time_is_up = time.monotonic() >= time_up_at
            if await another_is_ready():
                switchboard.mode = Mode.HANDING_OVER if time_is_up else Mode.DRAINING
            else:
                switchboard.mode = Mode.CLOSED if time_is_up else Mode.CLOSING
        for line in switchboard.carried():
            switchboard.apply_mode(line)
    for line in list(switchboard.lines.values()):
        line.tell(events.NodeStopping())
    await switchboard.shared.commit()
