"""Callers who are failed although every connection stays up, through real processes."""

import asyncio

from playwright.async_api import expect

from simulator import Answer, until
from tests.end_to_end.product import log_in
from tests.end_to_end.test_call_to_page import greeted


def firing(receiver, audience, rule):
    """Returns the messages that tell an audience of a rule's incident."""
    messages = receiver.messages(audience)
    return [each for each in messages if (each["rule"], each["state"]) == (rule, "firing")]


async def ended(product, call):
    return await product.api_until(f"/api/calls/{call.sid}", lambda body: body["ended_at"])


async def test_failing_bookings_page_on_call_and_the_overview_says_so(
    page, product, twilio, realtime, receiver, restaurant
):
    async def books():
        call = await greeted(twilio)
        (await realtime.session_for(call)).script(Answer(tool="book_table"))
        await call.say()
        await call.wait_answers(2, 20)
        await call.hang_up()
        return await ended(product, call)

    await log_in(page, product.url)
    status = page.locator("#status")
    restaurant.status = 500
    # Two failures are below every rule's minimum, and are all that there has been.
    records = await asyncio.gather(books(), books())
    await page.reload()
    await expect(status).to_contain_text("not served")
    await expect(status).not_to_contain_text("All is well")
    assert receiver.messages("oncall") == []

    records += await asyncio.gather(*(books() for _ in range(4)))
    assert [(each["served"], each["problems"]) for each in records] == [
        (False, ["tool_failed"])
    ] * 6
    [message] = await until(lambda: firing(receiver, "oncall", "tool_failures"), 30)
    assert "book_table" in message["summary"]
    await expect(status).to_contain_text("book_table", timeout=15_000)
    for reassurance in ("Nobody needs to act", "All is well"):
        await expect(status).not_to_contain_text(reassurance)
    assert (await product.api("/api/health"))["served_rate"] == 0
    assert "Traceback" not in product.output


async def test_replies_of_six_and_a_half_seconds_tell_ops(product, twilio, realtime, receiver):
    async def waits_for_a_reply():
        call = await greeted(twilio)
        realtime.improvise_for[call.sid] = lambda *_: Answer(0.5, delay_seconds=6.5)
        await call.say()
        await call.wait_answers(2, 20)
        await call.wait_quiet()
        await call.hang_up()
        return await ended(product, call)

    # Eleven replies are over 20% of the rule's minimum of 50.
    records = await asyncio.gather(*(waits_for_a_reply() for _ in range(11)))
    assert [(each["served"], each["outages"]) for each in records] == [(True, [])] * 11
    [message] = await until(lambda: firing(receiver, "ops", "slow_replies"), 30)
    assert "All of the last 11 replies" in message["summary"]
    assert receiver.messages("oncall") == []


async def test_callers_left_with_nobody_are_unserved_and_listed_to_ring_back(
    page, product, twilio, realtime
):
    await product.shell("Agent.objects.update(transfer_number='+13125550100')")
    await product.agents_reloaded()
    twilio.dial_status = "no-answer"
    transferred, ignored, served = [await greeted(twilio) for _ in range(3)]
    (await realtime.session_for(transferred)).script(Answer(0.5, tool="transfer_call"))
    realtime.improvise_for[ignored.sid] = lambda *_: Answer(delay_seconds=100)
    await asyncio.gather(transferred.say(), ignored.say(), served.say())
    await asyncio.sleep(6)
    await asyncio.gather(transferred.wait_ended(), ignored.hang_up(), served.hang_up())

    records = [await ended(product, call) for call in (transferred, ignored, served)]
    assert [(each["outcome"], each["served"], each["problems"]) for each in records] == [
        ("transferred", False, ["transfer_unanswered"]),
        ("completed", False, ["gave_up"]),
        ("completed", True, []),
    ]
    await log_in(page, f"{product.url}/ring-back/")
    for call, rows in ((transferred, 1), (ignored, 1), (served, 0)):
        await expect(page.locator(f"tr:has([href*={call.sid}])")).to_have_count(rows)
    assert "Traceback" not in product.output
