"""Empties a leaving node of its calls."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from bridge import causes
from bridge.call import events
from bridge.ownership.fence import Fence
from bridge.ownership.store import OwnershipStore
from bridge.runtime.admission import Admission, Mode
from bridge.runtime.call_control import CallControl
from bridge.runtime.call_table import CallTable

CHECK_SECONDS = 0.25
# The last calls get this long after the drain time. That is enough for a handover to wait for the
# end of a turn, or for the longest last resort.
LAST_CALLS_SECONDS = 25.0
# After we close a stream, Twilio still has to ask some node what to do with the caller.
LAST_WEBHOOK_SECONDS = 1.5
# While Postgres is away, a node with a successor keeps its calls up to this much longer, because a
# handover would lose their context.
NO_POSTGRES_GRACE_SECONDS = 600.0
# A node that cannot tell whether it has a successor keeps its calls this much longer. The last
# resort still has to fit in before a service manager kills the node.
UNKNOWN_SUCCESSOR_GRACE_SECONDS = 15.0
# A tool request may take 60 s, and can outlive its call.
LAST_TASKS_SECONDS = 65.0
LAST_COMMIT_SECONDS = 5.0


class Drain:
    def __init__(
        self,
        calls: CallTable,
        admission: Admission,
        control: CallControl,
        ownership: OwnershipStore,
        fence: Fence,
    ) -> None:
        self._calls = calls
        self._admission = admission
        self._control = control
        self._ownership = ownership
        self._fence = fence

    async def run(
        self,
        seconds: float,
        successor_is_ready: Callable[[], Awaitable[bool | None]],
        stop_accepting: Callable[[], object],
    ) -> None:
        """Lets calls finish for `seconds`, then hands the rest over or gives them the last resort.

        `successor_is_ready` returns None when it cannot tell. It is asked until the end, so that a
        node that becomes ready late still gets the calls that are left.
        """
        due_at = time_up_at = time.monotonic() + seconds
        while self._is_busy() and time.monotonic() < time_up_at + LAST_CALLS_SECONDS:
            await asyncio.sleep(CHECK_SECONDS)
            ready = await successor_is_ready()
            now = time.monotonic()
            if now < due_at + self._grace_seconds(ready):
                time_up_at = max(time_up_at, now + CHECK_SECONDS)
            self._admission.follow_drain(now >= time_up_at, ready)
            if self._admission.got_stream_in_handover:
                stop_accepting()  # A balancer that ignores /readyz does notice a refusal.
            self._move_calls_on()
        # A balancer tries another node after a refusal, but cannot once a request has been taken.
        stop_accepting()
        await asyncio.sleep(CHECK_SECONDS)
        await self._control.wait_for_tasks(LAST_TASKS_SECONDS)
        for runner in list(self._calls.values()):
            runner.handle(events.NodeStopping())
        await self._ownership.commit(LAST_COMMIT_SECONDS)
        self._fence.release()

    def _move_calls_on(self) -> None:
        for runner in self._calls.carried():
            if self._admission.mode is Mode.HANDING_OVER:
                runner.handle(events.HandOver())
            elif self._admission.mode is Mode.CLOSED:
                runner.handle(events.Dismissed(causes.SHUTDOWN))

    def _grace_seconds(self, successor_is_ready: bool | None) -> float:
        """Returns how long past the drain time the calls may stay, as things are now."""
        if successor_is_ready is None:
            return UNKNOWN_SUCCESSOR_GRACE_SECONDS
        if successor_is_ready and not self._ownership.is_healthy:
            return NO_POSTGRES_GRACE_SECONDS
        return 0.0

    def _is_busy(self) -> bool:
        # A call that has only just been answered here may yet bring its stream here.
        expects_stream = any(
            time.time() - runner.identity.started_at < LAST_WEBHOOK_SECONDS
            for runner in self._calls.in_progress()
        )
        expects_webhook = time.monotonic() < self._calls.last_departure_at + LAST_WEBHOOK_SECONDS
        has_work = bool(self._calls.carried()) or self._control.has_tasks
        return has_work or expects_stream or expects_webhook
