import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from alerts import incidents, outbox, webhook
from alerts.models import Delivery, Incident
from simulator import Receiver
from tests.records import add_calls, at
from tests.threads import off_loop


def post_two_messages_each():
    add_calls(0, disrupted=9)
    incidents.evaluate_all(at(20))
    incidents.resolve_by_hand(Incident.objects.get(), "admin", at(30))
    Delivery.objects.update(created_at=timezone.now())


def make_due():
    Delivery.objects.update(due_at=timezone.now())


def states(audience):
    return list(Delivery.objects.filter(audience=audience).values_list("state", "error"))


@pytest.fixture
async def receiver(committing_db, configure):
    async with Receiver() as receiver:
        configure(webhooks={name: receiver.url(name) for name in ("ops", "oncall")})
        await off_loop(post_two_messages_each)
        yield receiver


async def test_retries_keep_the_id_and_the_order_and_delay_nobody_else(receiver):
    receiver.script("oncall", 429, headers={"Retry-After": "30"})
    receiver.script("oncall", 500, 302)
    waits = []
    for _ in range(3):
        waits.append(await off_loop(outbox.send_due, "oncall"))
        assert await off_loop(outbox.send_due, "oncall") is None
        await off_loop(make_due)
    assert waits == [30, 4, 8]
    await off_loop(outbox.send_due, "ops")
    assert (len(receiver.messages("ops")), receiver.messages("oncall")) == (2, [])

    await off_loop(outbox.send_due, "oncall")
    assert [body["state"] for body in receiver.messages("oncall")] == ["firing", "resolved"]
    assert len({body["id"] for _, body in receiver.attempts("oncall")[:4]}) == 1


async def test_workers_that_race_send_each_message_once(receiver):
    await asyncio.gather(*(off_loop(outbox.send_due, "oncall") for _ in range(6)))
    assert [body["state"] for _, body in receiver.attempts("oncall")] == ["firing", "resolved"]


async def test_message_of_a_worker_that_died_in_mid_send_is_sent_again(receiver, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(webhook, "send", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await off_loop(outbox.send_due, "oncall")
    later = timezone.now() + outbox.CLAIM + timedelta(seconds=1)
    monkeypatch.setattr(timezone, "now", lambda: later)
    await off_loop(outbox.send_due, "oncall")
    assert len(receiver.messages("oncall")) == 2


async def test_message_that_is_always_refused_makes_way(receiver):
    receiver.script("oncall", *[400] * outbox.MOST_REFUSALS)
    for _ in range(outbox.MOST_REFUSALS):
        await off_loop(make_due)
        await off_loop(outbox.send_due, "oncall")
    refused = ("failed", "the receiver answered HTTP 400")
    assert await off_loop(states, "oncall") == [refused, ("sent", "")]


def test_errors_say_what_is_wrong_without_the_url(db, configure, caplog, unused_tcp_port):
    configure(webhooks={"ops": "", "oncall": f"http://127.0.0.1:{unused_tcp_port}/hunter2"})
    post_two_messages_each()
    assert (outbox.send_due("ops"), outbox.send_due("oncall")) == (None, 2)
    assert states("ops") == [("failed", "STEADYLINE_OPS_WEBHOOK is not set")] * 2
    assert states("oncall")[0] == ("pending", "the connection failed (ClientConnectorError)")
    assert "hunter2" not in caplog.text


def test_evaluators_that_race_make_one_incident_and_one_message(committing_db):
    add_calls(0, disrupted=9)

    def evaluate(_):
        incidents.evaluate_all(at(20))
        connection.close()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(evaluate, range(12)))
    assert (Incident.objects.count(), Delivery.objects.filter(audience="oncall").count()) == (1, 1)
