"""The ring-back list in a browser."""

from playwright.async_api import expect

from tests.end_to_end.product import log_in
from tests.end_to_end.test_dashboard import AXE

FAILED_CALLS = """
import time
from bridge.records import CallRecord
from monitoring.ingest.store import store
callers = ["+819012345678", "sip:09012345678@pbx.example", "+12025550123", "anonymous"]
callers += [f"sip:{'long' * 15}@pbx.example", "+442079460018"]
for n, caller in enumerate(callers):
    at, agent = time.time() - 60 - 8000 * n**3, ["Ginza", "予約センター"][n // 2 % 2]
    fields = {"ended_at": at + 9, "outcome": "lost", "cause": "provider_down"}
    store([CallRecord(f"CA{n}", at, "past", agent, caller, "+12025550100", at, **fields)])
"""


async def test_double_click_marks_one_caller_and_the_page_passes_axe(page, product, twilio):
    await product.shell(FAILED_CALLS)
    await log_in(page, product.url)
    await page.goto(f"{product.url}/ring-back/")
    rows = page.locator("tbody tr")
    await expect(rows).to_have_count(5)
    await rows.nth(1).get_by_role("button").dblclick()
    await expect(page.get_by_role("status")).to_contain_text("admin marked +12025550123 as done")
    # The second half of a slow double click arrives on the new page, over another caller.
    await rows.nth(1).get_by_role("button").dispatch_event("click", {"detail": 2})
    await page.reload()
    await expect(rows).to_have_count(4)

    await page.get_by_text("2 times").click()
    await page.evaluate(AXE)
    for scheme, width in [("light", 1400), ("dark", 360)]:
        await page.emulate_media(color_scheme=scheme)
        await page.set_viewport_size({"width": width, "height": 800})
        found = (await page.evaluate("axe.run()"))["violations"]
        assert [(each["id"], each["nodes"][0]["html"]) for each in found] == []
        assert await page.evaluate("document.documentElement.scrollWidth") <= width

    await page.get_by_role("status").get_by_role("button", name="Undo").press("Enter")
    await expect(rows).to_have_count(5)
