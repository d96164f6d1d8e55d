import os
import shutil

import pytest
from playwright.async_api import async_playwright

from simulator import Answer, Realtime, Receiver, Twilio
from tests.end_to_end.product import ACCOUNT_SID, API_KEY, AUTH_TOKEN, Product, free_port


@pytest.fixture
async def product(tmp_path):
    product = Product(tmp_path)
    yield product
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
def server():
    return "daphne"


@pytest.fixture
def env():
    return {}


@pytest.fixture
async def twilio(realtime, receiver, product, server, env):
    """Calls into a `steadyline up` that has all its keys."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    async with Twilio(ACCOUNT_SID, AUTH_TOKEN, url) as twilio:
        product.env |= {
            "OPENAI_API_KEY": API_KEY,
            "STEADYLINE_REALTIME_URL": realtime.url,
            "STEADYLINE_PUBLIC_URL": url,
            "TWILIO_ACCOUNT_SID": ACCOUNT_SID,
            "TWILIO_AUTH_TOKEN": AUTH_TOKEN,
            "STEADYLINE_TWILIO_API_URL": twilio.api_url,
            "STEADYLINE_DRAIN_SECONDS": "0.5",
            "STEADYLINE_OPS_WEBHOOK": receiver.url("ops"),
            "STEADYLINE_ONCALL_WEBHOOK": receiver.url("oncall"),
            **env,
        }
        await product.start("up", f"--server={server}", port=port)
        yield twilio


@pytest.fixture
async def page():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("needs a browser: put chromium on PATH, or name one in CHROMIUM")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=offline)
        page = await browser.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        await browser.close()
    assert errors == []
