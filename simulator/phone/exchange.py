"""The simulated Twilio account, which places calls."""

import asyncio
import itertools
from contextlib import suppress
from typing import Self

from simulator import loopback
from simulator.phone.call import Call
from simulator.phone.webhooks import Webhooks
from simulator.waiting import until

ANSWER_SECONDS = 45
HANG_UP_SECONDS = 1.5


class Twilio(Webhooks):
    """Places calls while it is entered, and hangs them up on leaving."""

    def __init__(
        self, account_sid: str, auth_token: str, public_url: str, connect_url: str | None = None
    ) -> None:
        super().__init__(auth_token, public_url, connect_url)
        self.account_sid = account_sid
        self._running: dict[Call, asyncio.Task[None]] = {}
        # 555-0100 to 555-0199 are set aside for fiction.
        self._callers = itertools.cycle(f"+120255501{n:02}" for n in range(100))

    async def __aenter__(self) -> Self:
        self.http = loopback.client()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        running = dict(self._running)
        await asyncio.gather(*(_hang_up(call, task) for call, task in running.items()))
        await self.http.close()

    async def call(self, to: str = "+15550100", from_: str | None = None) -> Call:
        """Place a call, and return once its first stream has started or it is over."""
        call = Call(self, self.account_sid, to, from_ or next(self._callers))
        self._running[call] = task = asyncio.create_task(call.run())
        task.add_done_callback(lambda _: self._running.pop(call))
        try:
            await until(lambda: call.streams or call.ended, ANSWER_SECONDS, "an answer")
        except (asyncio.CancelledError, TimeoutError):
            # Nobody else will ever hold this call.
            call.start_hanging_up()
            raise
        return call


async def _hang_up(call: Call, task: asyncio.Task[None]) -> None:
    with suppress(TimeoutError):
        await call.hang_up(HANG_UP_SECONDS)
    task.cancel()
    await asyncio.wait([task], timeout=HANG_UP_SECONDS)
