"""The event loop that skips idle time. Other tests rely on it to skip nothing else."""

import asyncio
import socket
import time

from tests.clock import SkippingLoop


def run(coroutine):
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        return runner.run(coroutine)


def test_both_clocks_skip_to_the_next_timer_and_are_put_back():
    async def sleep_for_a_day():
        await asyncio.sleep(86_400)
        return time.monotonic(), time.time()

    before = time.monotonic(), time.time()
    assert all(b - a >= 86_400 for a, b in zip(before, run(sleep_for_a_day()), strict=True))
    assert time.time() < before[1] + 86_400


def test_no_deadline_passes_early_while_a_thread_works_or_a_socket_has_data():
    async def wait_for_both():
        near, far = socket.socketpair()
        with near, far:
            reader, writer = await asyncio.open_connection(sock=near)
            async with asyncio.timeout(60):
                await asyncio.to_thread(time.sleep, 0.1)
                far.send(b"!")
                received = await reader.read(1)
            writer.close()
        return received

    assert run(wait_for_both()) == b"!"
