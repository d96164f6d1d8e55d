"""How an operator's order reaches the node that owns the call."""

import time
from datetime import timedelta

import pytest
from django.utils import timezone

from bridge.call.profile import Identity
from bridge.models import CallOrder
from tests.threads import off_loop


@pytest.mark.parametrize("nodes", [2])
async def test_only_the_owner_takes_an_order_and_only_while_it_is_fresh(bridge):
    def give(order, seconds_ago):
        at = timezone.now() - timedelta(seconds=seconds_ago)
        CallOrder.objects.create(sid=call.sid, order=order, given_by="kim", given_at=at)

    bridge.change_agent(transfer_number="+12025550199")
    call, _ = await bridge.greeted_call()
    for node in bridge.nodes:  # as when Twilio's webhook goes to one node and its stream to another
        await node.router.answer(Identity(call.sid, "", "", time.time()))
    await off_loop(give, "end", 11)
    await off_loop(give, "transfer", 0)
    assert await bridge.ending(call) == ("transferred", "operator")
    await call.wait_ended()
    assert call.dialled == ["+12025550199"]
    taken = CallOrder.objects.exclude(taken_at=None).values_list("order", flat=True)
    assert await off_loop(list, taken) == ["transfer"]
