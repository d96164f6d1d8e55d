"""The simulated Twilio account, which places calls."""

import asyncio
import itertools
import ssl
from contextlib import AsyncExitStack, suppress
from typing import Self

from simulator import loopback
from simulator.phone.account import Account
from simulator.phone.call import Call
from simulator.phone.rest.api import RestApi
from simulator.phone.webhooks import Webhooks
from simulator.waiting import until

ANSWER_SECONDS = 45
HANG_UP_SECONDS = 1.5


class Twilio(Webhooks, RestApi):
    """Places calls and serves the REST API, as an async context manager that hangs up at its
    end."""

    def __init__(
        self, account_sid: str, auth_token: str, public_url: str, connect_url: str | None = None
    ) -> None:
        Account.__init__(self, account_sid, auth_token)
        Webhooks.__init__(self, public_url, connect_url)
        RestApi.__init__(self)
        # Whoever serves `route()` elsewhere sets this before entering.
        self.api_url = ""
        self.trust: ssl.SSLContext | None = None  # for a test's own certificate
        self._stack = AsyncExitStack()
        self._running: dict[Call, asyncio.Task[None]] = {}
        # 555-0100 to 555-0199 are set aside for fiction.
        self._callers = itertools.cycle(f"+120255501{n:02}" for n in range(100))

    async def __aenter__(self) -> Self:
        if not self.api_url:
            self.api_url = await self._stack.enter_async_context(loopback.serve([self.route()]))
            self._stack.callback(setattr, self, "api_url", "")
        self.http = await self._stack.enter_async_context(loopback.client(self.trust))
        self._stack.push_async_callback(_cancel, asyncio.create_task(self._poll_nodes()))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        running = dict(self._running)
        async with self._stack:
            await asyncio.gather(*(_hang_up(call, task) for call, task in running.items()))

    async def move_to_region(self, region: str, auth_token: str) -> str:
        """Processes calls in that region from now on, and returns the origin of its API.

        The home region's API still takes its own credentials and lists the numbers, but it no
        longer knows any call.
        """
        self.region, self._regional_token = region, auth_token
        return await self._stack.enter_async_context(loopback.serve([self.route(region)]))

    async def call(self, to: str = "+15550100", from_: str | None = None) -> Call:
        """Places a call. Returns once its first stream has started, or it is clear that none
        will."""
        call = Call(self, self.account_sid, to, next(self._callers) if from_ is None else from_)
        self._running[call] = task = asyncio.create_task(call.run())
        self._history.begin(call)
        task.add_done_callback(lambda _: self._retire(call))
        try:
            await until(
                lambda: (
                    call.streams
                    or call.stranded
                    or call.ended
                    or (self.dial_seconds and call.dialled)
                ),
                ANSWER_SECONDS,
                "an answer",
            )
        except (asyncio.CancelledError, TimeoutError):
            # The test never gets this call, so it has to be ended here.
            call.start_hanging_up()
            raise
        return call

    def _retire(self, call: Call) -> None:
        del self._running[call]
        self._history.end(call)


async def _hang_up(call: Call, task: asyncio.Task[None]) -> None:
    with suppress(TimeoutError):
        await call.hang_up(HANG_UP_SECONDS)
    await _cancel(task)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=HANG_UP_SECONDS)
