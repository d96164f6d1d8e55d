"""A large export, to clients that stall or leave, and while Postgres fails."""

import asyncio
import json

import aiohttp
import psycopg
import pytest

from dashboard.calls import export
from tests.end_to_end.product import log_in

CALLS, STALLED = 40_000, 14  # More clients stall than a node has connections.
FILL = f"""
    INSERT INTO monitoring_call (
        id, as_of, node_id, agent_name, caller, called, started_at, activity, outcome, cause,
        caller_turns, required_tool, missed_tool, input_tokens, cached_tokens, input_audio_tokens,
        output_tokens, output_audio_tokens, transcription_tokens, transcription_seconds, ended_at
    )
    SELECT 'CA' || n, at, '', repeat('x', 2000), '', '', at, 'ended', 'completed', '',
        0, '', false, 0, 0, 0, 0, 0, 0, 0, at
    FROM generate_series(1, {CALLS}) n, LATERAL (SELECT now() - n * interval '1 s' AS at) t;
    ANALYZE monitoring_call
"""


@pytest.mark.parametrize("server", ["daphne", "uvicorn"])
async def test_export_waits_for_its_client_and_fails_visibly(product, twilio, page):
    url = json.loads((product.home / "running.json").read_text())["database_url"]
    await log_in(page, product.url)
    await page.locator("#status").wait_for()
    cookies = {each["name"]: each["value"] for each in await page.context.cookies()}
    await page.close()
    headers = {"Cookie": f"sessionid={cookies['sessionid']}"}
    async with (
        await psycopg.AsyncConnection.connect(url, autocommit=True) as postgres,
        aiohttp.ClientSession(product.url, headers=headers, raise_for_status=True) as http,
    ):
        await postgres.execute(FILL)
        stalled = [await http.get("/calls.csv") for _ in range(STALLED)]
        async with http.get("/calls.csv") as whole:
            assert (await whole.read()).count(b"\n") == 1 + CALLS
        # Had the server buffered the stalled exports, they would all be complete by now.
        await postgres.execute("ALTER TABLE monitoring_reset RENAME TO away")
        cut, received = stalled.pop(), bytearray()

        async def read_on():
            async for piece in cut.content.iter_any():
                received.extend(piece)

        with pytest.raises(aiohttp.ClientPayloadError):
            await asyncio.wait_for(read_on(), 30)
        assert received.count(b"\n") < CALLS / 2
        await postgres.execute("ALTER TABLE away RENAME TO monitoring_reset")
        for response in stalled:
            response.close()
        async with http.get("/calls.csv?q=CA7") as one:
            assert export.CUT_SHORT not in await one.read()
    assert "too long to shut down" not in product.output
