"""Calls that outlive Postgres and Redis."""

import asyncio
import signal
from contextlib import contextmanager, suppress

import aiohttp
import psutil
import pytest

from simulator import until
from tests.end_to_end.test_call_to_page import greeted


@contextmanager
def away(product, how):
    """Stops or freezes the services. The launcher is frozen too, or it would restart them."""
    launcher = psutil.Process(product.process.pid)
    servers = [product.child("postgres"), product.child("(redis|valkey)-server")]
    family = [*servers, *servers[0].children()]
    launcher.suspend()
    for process in family if how == "frozen" else servers:
        with suppress(psutil.NoSuchProcess):  # A connection to Postgres may just have closed.
            process.send_signal(signal.SIGSTOP if how == "frozen" else signal.SIGINT)
    try:
        yield launcher
    finally:
        for process in (*family, launcher):
            with suppress(psutil.NoSuchProcess):
                process.resume()


async def one_turn(call):
    answers = len(call.answers_heard)
    await call.say()
    await call.wait_answers(answers + 1, 30)
    await call.wait_quiet()


async def test_viewers_of_a_frozen_postgres_keep_no_call_from_its_provider(product, twilio):
    headers = {"Cookie": f"sessionid={'a' * 32}", "Origin": product.url}
    async with aiohttp.ClientSession(product.url, headers=headers) as http:
        with away(product, "frozen"):
            viewers = [asyncio.ensure_future(http.ws_connect("/live")) for _ in range(90)]
            await asyncio.sleep(2)
            calls = await asyncio.gather(*(greeted(twilio) for _ in range(4)))
            assert not all(viewer.done() for viewer in viewers)
        await asyncio.gather(*viewers, return_exceptions=True)
    for call in calls:
        assert (await product.api_until(f"/api/calls/{call.sid}", bool))["outages"] == []


@pytest.mark.parametrize("how", ["frozen", "stopped"])
async def test_calls_go_on_and_every_record_is_there_once(product, twilio, realtime, how):
    before = await greeted(twilio)
    with away(product, how):
        during = await greeted(twilio)
        await (await realtime.session_for(before)).close(1011)
        during.abort_stream()
        await until(lambda: during.streams == 2)
        await asyncio.gather(one_turn(before), one_turn(during))
        await during.hang_up()
        await until(lambda: any((product.home / "spool").glob("*.json")))
    await one_turn(before)

    await product.api_until(f"/api/calls/{during.sid}", lambda body: body["ended_at"], 60)
    await until(lambda: not any((product.home / "spool").glob("*.json")), 30)
    for call, outcome, leg in [(before, "active", "model"), (during, "completed", "caller")]:
        record = await product.api(f"/api/calls/{call.sid}")
        outages = [(outage["leg"], outage["result"]) for outage in record["outages"]]
        assert (record["outcome"], outages) == (outcome, [(leg, "recovered")])
    assert (await product.api("/api/health"))["calls"] == 2


async def test_node_is_killed_while_it_spools_and_its_successor_starts_without_postgres(
    product, twilio, realtime
):
    def spooled(text):
        return any(text in path.read_text() for path in (product.home / "spool").glob("*.json"))

    with away(product, "frozen") as launcher:
        launcher.resume()
        ended, live = await asyncio.gather(greeted(twilio), greeted(twilio))
        await ended.hang_up()
        await until(lambda: spooled('"outcome":"completed"'))
        product.child("web").kill()
        await realtime.session_for(live, 60)
        await until(lambda: live.streams == 2, 60)
        await one_turn(live)
        await live.hang_up()
    health = await product.api_until(
        "/api/health", lambda body: body["calls"] == 2 and not body["active_calls"], 60
    )
    assert (health["disrupted_calls"], health["recovered_outages"]) == (1, 1)
    assert len(live.answers_heard) == 2
