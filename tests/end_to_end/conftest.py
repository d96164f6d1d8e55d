from contextlib import AsyncExitStack

import pytest
from yarl import URL

from simulator import Answer, Realtime, Receiver, Restaurant, Twilio
from tests.end_to_end.product import ACCOUNT_SID, API_KEY, AUTH_TOKEN, Product, free_port
from tests.end_to_end.shared_deployment import SharedDeployment
from tests.programs import browser_page


@pytest.fixture(scope="session")
def shared_deployment(tmp_path_factory):
    with SharedDeployment(tmp_path_factory.mktemp) as deployment:
        yield deployment


@pytest.fixture
async def product(request, tmp_path, shared_deployment, server, env):
    if request.node.get_closest_marker("shared"):
        yield await shared_deployment.product_for(server, env)
    else:
        await shared_deployment.stop()
        yield (product := Product(tmp_path))
        await product.stop()


@pytest.fixture
async def realtime():
    async with Realtime(API_KEY, default_answer=Answer(0.5)) as realtime:
        yield realtime


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture
async def restaurant(product, twilio):
    """The agent has it as a tool. One node knows that already, as do any that start later."""
    async with Restaurant() as restaurant:
        await product.shell(
            "Agent.objects.get().tools.create("
            f"name='book_table', description='Books a table.', url={restaurant.url!r})"
        )
        await product.agents_reloaded()
        yield restaurant


@pytest.fixture
def server():
    return "daphne"


@pytest.fixture
def env():
    return {}


@pytest.fixture
def options():
    return []


@pytest.fixture
async def twilio(realtime, receiver, product, server, env, options, migrated, shared_deployment):
    """Calls into a `steadyline up` that has all its keys."""
    url = product.url or f"http://127.0.0.1:{free_port()}"
    async with AsyncExitStack() as stack, Twilio(ACCOUNT_SID, AUTH_TOKEN, url) as twilio:
        peers = {
            "STEADYLINE_REALTIME_URL": realtime.url,
            "STEADYLINE_TWILIO_API_URL": twilio.api_url,
            "STEADYLINE_OPS_WEBHOOK": receiver.url("ops"),
            "STEADYLINE_ONCALL_WEBHOOK": receiver.url("oncall"),
        }
        if product is shared_deployment.product:
            peers = await stack.enter_async_context(shared_deployment.serving(realtime, twilio))
        if product.process is None:
            product.start_from(migrated)
            product.env |= {
                "OPENAI_API_KEY": API_KEY,
                "STEADYLINE_PUBLIC_URL": url,
                "TWILIO_ACCOUNT_SID": ACCOUNT_SID,
                "TWILIO_AUTH_TOKEN": AUTH_TOKEN,
                "STEADYLINE_DRAIN_SECONDS": "0.5",
                **peers,
                **env,
            }
            await product.start("up", f"--server={server}", *options, port=URL(url).port)
        yield twilio


@pytest.fixture
async def page():
    async with browser_page(timezone_id="Asia/Tokyo") as page:
        errors = []
        page.on(
            "console", lambda said: "Content Security" in said.text and errors.append(said.text)
        )
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
