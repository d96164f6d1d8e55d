import asyncio
import signal

import pytest

from simulator import until
from tests.end_to_end.test_call_to_page import PROMPTS, greeted


async def test_mistakes_get_one_line_and_data_survives_kill_9(product, twilio, tmp_path):
    call = await greeted(twilio)
    await call.hang_up()
    await product.api_until(f"/api/calls/{call.sid}", lambda body: body["ended_at"])

    port = product.url.rpartition(":")[2]
    elsewhere = {"STEADYLINE_HOME": str(tmp_path / "elsewhere")}
    for arguments, env, reason in [
        (["up", "--port=0"], {}, "already running"),
        (["up", f"--port={port}"], elsewhere, f"port {port}: Address already in use"),
        (["web", f"--port={port}"], {}, f"port {port}: Address already in use"),
        (["up"], {"REDIS_URL": "localhost"}, "REDIS_URL must start with"),
        (
            ["up", "--port=0"],
            elsewhere | {"DATABASE_URL": f"postgres:///x?host={tmp_path}"},
            "DATABASE_URL",
        ),
        (["worker"], elsewhere, "no `steadyline up` is running"),
        (["migrate"], elsewhere, "no `steadyline up` is running"),
    ]:
        status, output = await product.run(*arguments, **env)
        assert (status, output.count("\n"), reason in output) == (1, 1, True), output

    count_calls = "from monitoring.models import Call; print(Call.objects.count())"
    assert await product.run("shell", "--no-imports", "-c", count_calls) == (0, "1\n")

    await product.stop(signal.SIGKILL)
    assert not (product.home / "running.json").exists()
    await product.start("up", port=port)
    assert (await product.api(f"/api/calls/{call.sid}"))["outcome"] == "completed"
    await product.stop()
    assert product.process.returncode == 0


async def test_children_that_die_are_restarted_and_alerts_still_arrive(
    product, twilio, realtime, receiver
):
    for name in ("reaper", "web", "worker", "beat", "(redis|valkey)-server", "postgres"):
        dead = product.child(name)
        dead.kill()
        await until(lambda: product.child(name) not in (None, dead), 30, name)  # noqa: B023
    calls = await asyncio.gather(*(greeted(twilio) for _ in range(9)))
    for call in calls:
        (await realtime.session_for(call)).abort()
    await until(lambda: receiver.messages("oncall"), 60)
    await asyncio.gather(*(call.hang_up() for call in calls))
    await product.stop(signal.SIGKILL)


@pytest.mark.parametrize("server", ["daphne", "uvicorn"])
async def test_ctrl_c_tells_callers_and_keeps_their_records(product, twilio):
    call = await greeted(twilio)
    await product.stop()
    await call.wait_ended()
    assert call.heard.endswith(PROMPTS.goodbye)
    assert "Traceback" not in product.output
    await product.start("up")
    record = await product.api(f"/api/calls/{call.sid}")
    assert (record["outcome"], record["cause"]) == ("lost", "shutdown")


async def test_external_services_are_used_and_none_is_embedded(product, services):
    product.env |= services
    await product.start("up")
    assert (await product.api("/api/health"))["calls"] == 0
    assert product.child("postgres") is product.child("(redis|valkey)-server") is None
