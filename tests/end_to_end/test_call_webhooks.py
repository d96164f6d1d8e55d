"""A call goes from Twilio to a CRM's receiver, through real processes."""

import pytest
from standardwebhooks import Webhook

from common.sending import signed
from simulator import Answer, until
from tests.end_to_end.test_call_to_page import greeted

SECRET = signed.new_secret()


@pytest.fixture
def env(receiver):
    return {"STEADYLINE_CALL_WEBHOOK": receiver.url("env"), "STEADYLINE_WEBHOOK_SECRET": SECRET}


async def test_booking_reaches_both_kinds_of_webhook(
    product, twilio, realtime, receiver, restaurant
):
    await product.shell(
        "Tool.objects.update(keeps_arguments=True); CallWebhook.objects.create("
        f"name='CRM', url={receiver.url('crm')!r}, secret={SECRET!r}, with_transcripts=True)"
    )
    await product.agents_reloaded()
    receiver.script("crm", 503)
    call = await greeted(twilio)
    (await realtime.session_for(call)).script(Answer(tool="book_table", arguments={"people": 8}))
    await call.say()
    await call.wait_answers(2, 20)
    await call.wait_quiet()
    await call.hang_up()

    await until(lambda: receiver.messages("env") and receiver.messages("crm"), 30)
    [public], [refused, private] = (
        [Webhook(SECRET).verify(each.content, dict(each.headers)) for each in receiver.requests[n]]
        for n in ("env", "crm")
    )
    assert public == await product.api(f"/api/calls/{call.sid}")
    assert refused == private
    assert [turn["speaker"] for turn in private["transcript"]] == ["agent", "caller", "agent"]
    [run] = private["tools"]
    assert (run["arguments"], run["result"], bool(run["output"])) == ('{"people": 8}', "done", True)
    assert private["transcript"][-1]["text"] in private["summary"]
    assert "Traceback" not in product.output
