"""Calls that outlive their node."""

import asyncio
import signal
import sys

import pytest

from simulator import until
from tests.end_to_end.product import free_port, part
from tests.end_to_end.test_call_to_page import PROMPTS, greeted

on_both_servers = pytest.mark.parametrize("server", ["daphne", "uvicorn"])


async def talked(twilio, realtime):
    realtime.transcribe_seconds = 0
    realtime.script_transcripts("Friday at seven.")
    call = await greeted(twilio)
    await call.say()
    await call.wait_answers(2)
    await call.wait_quiet(for_seconds=0.5)
    return call


async def goes_on(product, realtime, call):
    """Returns the call's outages, once it has gone on with its context and has ended well."""
    await until(lambda: call.streams >= 2 or call.ended, 60, "a second stream")
    session = await realtime.session_for(call, 30)
    assert "Friday at seven." in str(session.items[0])
    await call.say()
    await call.wait_answers(3)
    await call.wait_quiet()
    assert len(call.answers_heard) == 3
    await call.hang_up()
    record = await product.api_until(f"/api/calls/{call.sid}", lambda body: body["ended_at"])
    assert record["outcome"] == "completed"
    assert call.heard.count(PROMPTS.apology) == len(record["outages"])
    return [(outage["leg"], outage["cause"], outage["result"]) for outage in record["outages"]]


@pytest.mark.parametrize(
    ("server", "reaches_action"),
    [("daphne", True), pytest.param("uvicorn", False, marks=pytest.mark.smoke)],
)
async def test_only_node_is_killed(product, twilio, realtime, reaches_action):
    twilio.action_after_break = reaches_action
    call = await talked(twilio, realtime)
    product.child("web").kill()
    assert await goes_on(product, realtime, call) == [("caller", "node_lost", "recovered")]


@on_both_servers
@pytest.mark.parametrize("signalled", ["launcher", "node"])
async def test_only_node_is_restarted(product, twilio, realtime, signalled):
    call, old = await talked(twilio, realtime), product.child("web")
    if signalled == "launcher":
        product.process.send_signal(signal.SIGHUP)
    else:
        old.terminate()
    assert await goes_on(product, realtime, call) == []
    await until(lambda: not old.is_running(), 30)
    assert "Traceback" not in product.output
    assert product.output.count("takes calls") == 2


@pytest.mark.shared
async def test_heartbeat_lists_the_calls_in_progress(product, twilio):
    over, live = await asyncio.gather(greeted(twilio), greeted(twilio))
    await over.hang_up()
    await asyncio.sleep(2.5)
    assert (await product.shell("print(*Node.objects.latest('as_of').call_ids)")).split() == [
        live.sid
    ]


async def test_idle_node_is_restarted_quietly(product, twilio):
    old = product.child("web")
    product.process.send_signal(signal.SIGHUP)
    await until(lambda: not old.is_running(), 60)
    assert "Traceback" not in product.output


@pytest.mark.parametrize("env", [{"STEADYLINE_HEAP_LIMIT_MB": "20"}])
async def test_node_over_its_heap_limit_is_replaced_and_ops_is_told(
    product, twilio, realtime, receiver
):
    call = await talked(twilio, realtime)
    lower = (
        "from alerts.models import Rule; Rule.objects.filter(key='heap').update(ops_threshold=10)"
    )
    lowering = asyncio.create_task(product.run("shell", "-c", lower))
    assert await goes_on(product, realtime, call) == []
    await lowering
    [message] = await until(lambda: receiver.messages("ops"), 30)
    assert (message["rule"], message["tier"]) == ("heap", "ops")


async def test_node_whose_job_keeps_crashing_replaces_its_call_process(product, twilio):
    program = [
        "import runpy, bridge.realtime.pool, steadyline.node.jobs",
        "steadyline.node.jobs.PROVEN_SECONDS = 0",
        "async def fail(*_): 1 / 0",
        "bridge.realtime.pool.Pool.run = fail",
        "runpy.run_module('steadyline', run_name='__main__')",
    ]
    product.program = [sys.executable, "-c", "\n".join(program)]
    node = await product.start_node("daphne", free_port())
    first = part(node, "calls")
    await until(lambda: not first.is_running(), 30)
    assert (node.poll(), bool(part(node, "calls"))) == (None, True)
    assert ("has crashed" in product.output, "ZeroDivisionError" in product.output) == (True, True)


async def test_restart_that_cannot_succeed_stops_nothing(product, twilio):
    call = await greeted(twilio)
    before = [product.child(name) for name in ("web", "worker", "beat")]
    (product.folder / ".env").write_text("STEADYLINE_MAX_CALLS=many")
    product.process.send_signal(signal.SIGHUP)
    await until(lambda: "does not start" in product.output, 60)
    assert "STEADYLINE_MAX_CALLS must be" in product.output
    assert all(process.is_running() for process in before)
    await call.hang_up()


@pytest.mark.parametrize("env", [{"STEADYLINE_DRAIN_SECONDS": "3"}])
async def test_caller_is_transferred_when_ctrl_c_follows_a_restart(product, twilio):
    change = "from bridge.models import Agent; Agent.objects.update(transfer_number='+12025550199')"
    await product.run("shell", "-c", change)
    await until(lambda: "0199" in (product.home / "agents.json").read_text())
    call = await greeted(twilio)
    product.process.send_signal(signal.SIGHUP)
    await until(lambda: "is leaving" in product.output, 60)
    await product.stop()
    await call.wait_ended()
    assert call.dialled == ["+12025550199"]


async def two_nodes(product, twilio, server):
    ports = [free_port(), free_port()]
    nodes = await asyncio.gather(*(product.start_node(server, port) for port in ports))
    twilio.nodes = [f"http://127.0.0.1:{port}" for port in ports]
    return ports, nodes


async def test_one_of_two_nodes_is_killed(product, twilio, realtime):
    _, nodes = await two_nodes(product, twilio, "daphne")
    call = await talked(twilio, realtime)
    nodes[twilio.nodes.index(call.stream_urls[0])].kill()
    assert await goes_on(product, realtime, call) == [("caller", "node_lost", "recovered")]
    assert len(set(call.stream_urls)) == 2


@on_both_servers
async def test_rolling_restart_of_two_nodes_under_fifty_calls(product, twilio, realtime, server):
    ports, nodes = await two_nodes(product, twilio, server)
    calls = []
    for _ in range(5):
        calls += await asyncio.gather(*(greeted(twilio) for _ in range(10)))
    for port, node in zip(ports, nodes, strict=True):
        node.terminate()
        await until(lambda: node.poll() is not None, 60)  # noqa: B023
        assert node.returncode == 0
        await product.start_node(server, port)
        await until(lambda: not twilio.unready_nodes)

    async def still_there(call):
        await call.say()
        await call.wait_answers(2, 30)
        await call.wait_quiet()
        await call.hang_up()
        assert (call.streams >= 2, len(call.answers_heard), call.errors) == (True, 2, [])

    await asyncio.gather(*map(still_there, calls))
    health = await product.api_until("/api/health", lambda body: not body["active_calls"])
    records = [await product.api(f"/api/calls/{call.sid}") for call in calls]
    assert [outage for record in records for outage in record["outages"]] == []
    assert not any(PROMPTS.apology in call.heard for call in calls)
    assert (health["calls"], health["disconnect_rate"]) == (50, 0)
    assert {record["outcome"] for record in records} == {"completed"}


@pytest.mark.parametrize("options", [["--nodes=3"]])
async def test_nodes_of_one_launcher_share_the_calls_and_are_restarted_in_turn(product, twilio):
    calls = []
    for _ in range(6):
        calls += await asyncio.gather(*(greeted(twilio) for _ in range(3)))
    carried = await product.shell("print(len({call.node_id for call in Call.objects.all()}))")
    assert int(carried) > 1

    old = product.children("web")
    product.process.send_signal(signal.SIGHUP)
    await until(lambda: not any(node.is_running() for node in old), 90)
    assert len(old) == len(product.children("web")) == 3
    assert all(call.streams >= 2 and not call.ended for call in calls)
    assert not any(PROMPTS.apology in call.heard for call in calls)
