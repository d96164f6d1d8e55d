"""Sending from the outbox: order, retries, giving up, and races between workers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone
from django.utils.http import http_date
from yarl import URL

from alerts.delivery import background, outbox
from alerts.incidents import actions, evaluate
from alerts.models import Delivery, Destination, Incident
from alerts.paging import reasons
from simulator import Receiver, until
from tests.alerts.timeline import add_destination
from tests.records import add_calls, at
from tests.threads import off_loop


def queue_page():
    add_calls(0, disrupted=9)
    evaluate.evaluate_all(at(20))
    Delivery.objects.update(created_at=timezone.now())


def queue_all_clear():
    actions.resolve(Incident.objects.get(rule__key="disconnect_rate"), "admin", at(30))
    Delivery.objects.update(created_at=timezone.now())


def send(audience, wait=False):
    if wait:
        Delivery.objects.filter(state="pending").update(due_at=timezone.now())
    seconds = outbox.send_due(Destination.objects.get(audience=audience, from_environment=True).pk)
    return seconds and round(seconds)


def states(audience):
    return list(Delivery.objects.filter(audience=audience).values_list("state", "error"))


@pytest.fixture
async def receiver(transactional_db, configure):
    async with Receiver() as receiver:
        configure(webhooks={name: receiver.url(name) for name in ("ops", "oncall")})
        await off_loop(queue_page)
        yield receiver


async def test_retries_keep_the_id_and_the_order_and_delay_nobody_else(receiver):
    await off_loop(send, "oncall")
    await off_loop(queue_all_clear)
    receiver.script("ops", 429, headers={"Retry-After": "30"})
    receiver.script("ops", 500, 302)
    receiver.script(
        "ops", 503, headers={"Retry-After": http_date(timezone.now().timestamp() + 900)}
    )
    waits = []
    for attempts in range(1, 5):
        waits.append(await off_loop(send, "ops", True))
        await off_loop(send, "ops")
        assert len(receiver.attempts("ops")) == attempts
    assert waits == [
        pytest.approx(30, abs=1),
        pytest.approx(4, abs=1),
        pytest.approx(8, abs=1),
        pytest.approx(900, abs=30),
    ]
    await off_loop(send, "oncall")
    assert (len(receiver.messages("oncall")), receiver.messages("ops")) == (2, [])

    await off_loop(send, "ops", True)
    assert [body["state"] for body in receiver.messages("ops")] == ["firing", "resolved"]
    assert len({body["id"] for _, body in receiver.attempts("ops")[:5]}) == 1


async def test_workers_that_race_send_each_message_once(receiver):
    await off_loop(queue_all_clear)
    await asyncio.gather(*(off_loop(send, "ops") for _ in range(6)))
    assert [body["state"] for _, body in receiver.attempts("ops")] == ["firing", "resolved"]


@pytest.mark.parametrize(("tries", "arrives"), [(0, []), (1, ["resolved"])])
async def test_page_that_is_held_up_until_the_trouble_is_over_wakes_nobody(
    receiver, tries, arrives
):
    """A try that failed may have arrived all the same, so its all-clear is sent."""
    receiver.script("oncall", *[504] * tries)
    for _ in range(tries):
        await off_loop(send, "oncall")
    await off_loop(queue_all_clear)
    await off_loop(send, "oncall", True)
    assert [body["state"] for body in receiver.messages("oncall")] == arrives
    why = await off_loop(lambda: reasons.why_not_paged(Incident.objects.get()))
    assert why.endswith("the trouble was over before the page could be delivered.")


@pytest.mark.slow
async def test_twelve_destinations_that_hang_delay_no_other(receiver):
    def add():
        for number in range(12):
            add_destination(f"dead {number}", url=receiver.url("dead"))
        add_destination("last", url=receiver.url("last"))
        evaluate.evaluate_all(at(25))
        background.deliver()

    receiver.delay_seconds["dead"] = 3
    await off_loop(add)
    await until(lambda: len(receiver.requests["dead"]) == 12 and receiver.messages("last"))
    assert receiver.attempts("dead") == []
    await until(lambda: not any(thread.is_alive() for thread in background._threads.values()), 20)


async def refuse_for_good(receiver, audience):
    receiver.script(audience, *[400] * outbox.MOST_REFUSALS)
    for _ in range(outbox.MOST_REFUSALS):
        await off_loop(send, audience, True)


async def test_message_that_is_always_refused_makes_way_and_gets_no_all_clear(receiver):
    await off_loop(queue_all_clear)
    await refuse_for_good(receiver, "ops")
    assert await off_loop(states, "ops") == [
        ("failed", "the receiver answered HTTP 400"),
        ("skipped", "it was never told of the incident"),
    ]


@pytest.mark.parametrize(("broken", "other"), [("oncall", "ops"), ("ops", "oncall")])
@pytest.mark.slow_but_first
async def test_permanent_failure_is_reported_through_the_others_until_it_works_again(
    receiver, broken, other
):
    def received(audience):
        return [(body["rule"], body["state"]) for body in receiver.messages(audience)]

    async def tick(seconds):
        await off_loop(evaluate.evaluate_all, at(seconds))
        await off_loop(send, other)

    def send_test():
        destination = Destination.objects.get(audience=broken)
        outbox.add_test(destination, "admin", at(30))
        send(broken)

    await refuse_for_good(receiver, broken)
    await tick(25)
    assert received(other) == [("disconnect_rate", "firing"), ("destination_failing", "firing")]
    report = receiver.messages(other)[1]["summary"]
    assert f"STEADYLINE_{broken.upper()}_WEBHOOK" in report
    assert "HTTP 400" in report

    await off_loop(send_test)
    await tick(35)
    await off_loop(send, broken)
    assert received(other)[-1] == ("destination_failing", "resolved")
    assert ("disconnect_rate", "firing") in received(broken)


async def test_on_call_hears_within_minutes_that_the_only_ops_destination_is_down(receiver):
    def tick(seconds):
        evaluate.evaluate_all(timezone.now() + timedelta(seconds=seconds))
        send("oncall", True)
        return [body["rule"] for body in receiver.messages("oncall") if body["state"] == "firing"]

    receiver.script("ops", 503)
    await off_loop(send, "ops")
    assert "destination_failing" not in await off_loop(tick, 110)
    assert "destination_failing" in await off_loop(tick, 125)


@pytest.mark.slow
async def test_refused_page_and_all_clear_are_tried_again_with_nobody_s_help(receiver):
    def tick():
        earlier = at(25) - outbox.TRY_AGAIN_AFTER
        Delivery.objects.filter(state="failed").update(due_at=earlier)
        Destination.objects.update(error_at=earlier)
        evaluate.evaluate_all(at(25))
        send("oncall")
        return [b["state"] for b in receiver.messages("oncall") if b["rule"] == "disconnect_rate"]

    await refuse_for_good(receiver, "oncall")
    assert await off_loop(tick) == ["firing"]
    await off_loop(queue_all_clear)
    await refuse_for_good(receiver, "oncall")
    assert await off_loop(tick) == ["firing", "resolved"]


def test_errors_say_what_is_wrong_without_the_url(db, configure, caplog, unused_tcp_port):
    configure(webhooks={"ops": "", "oncall": f"http://127.0.0.1:{unused_tcp_port}/hunter2"})
    queue_page()
    send("oncall")
    assert states("ops") == []
    reason = f"the connection failed: nothing takes connections at … port {unused_tcp_port}"
    assert states("oncall") == [("pending", reason)]
    assert "hunter2" not in caplog.text


def test_evaluators_that_race_make_one_incident_and_one_message(transactional_db, configure):
    configure(webhooks={"ops": "", "oncall": "http://127.0.0.1:1/"})
    add_calls(0, disrupted=9)

    def race(_):
        evaluate.evaluate_all(at(20))
        connection.close()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(race, range(12)))
    assert (Incident.objects.count(), Delivery.objects.filter(audience="oncall").count()) == (1, 1)


async def test_page_that_was_skipped_while_its_destination_was_off_is_sent_once_it_is_on(receiver):
    def switch(enabled):
        Destination.objects.update(enabled=enabled)
        evaluate.evaluate_all(at(25))
        send("ops")

    await off_loop(switch, False)
    await off_loop(switch, True)
    assert [body["state"] for body in receiver.messages("ops")] == ["firing"]


async def test_all_clear_that_was_refused_is_sent_once_the_destination_works_again(receiver):
    await off_loop(send, "oncall")
    await off_loop(queue_all_clear)
    await refuse_for_good(receiver, "oncall")
    await off_loop(lambda: outbox.add_test(Destination.objects.get(audience="oncall"), "x", at(0)))
    await off_loop(send, "oncall")
    assert [body["reason"] for body in receiver.messages("oncall")] == [
        "breached",
        "test",
        "by_hand",
    ]


async def test_failure_is_reported_to_on_call_when_ops_has_no_destination(receiver, configure):
    configure(webhooks={"ops": "", "oncall": receiver.url("oncall")})
    other = await off_loop(lambda: add_destination("other", url=receiver.url("other")))
    await refuse_for_good(receiver, "oncall")
    await off_loop(evaluate.evaluate_all, at(25))
    await off_loop(outbox.send_due, other.pk)
    assert receiver.messages("other")[-1]["rule"] == "destination_failing"


@pytest.mark.parametrize(
    ("target", "posts", "state"),
    [("result", 1, "sent"), ("gone", 1, "unconfirmed"), ("login", 2, "sent")],
)
@pytest.mark.slow_but_first
async def test_message_is_sent_again_after_a_redirect_only_if_it_was_turned_away(
    receiver, target, posts, state
):
    receiver.redirect("oncall", 302, target)
    for _ in range(3):
        await off_loop(send, "oncall", True)
    [(found, _)] = await off_loop(states, "oncall")
    assert (len(receiver.requests["oncall"]), found) == (posts, state)


async def test_all_clear_follows_a_page_that_was_probably_received(receiver):
    receiver.redirect("oncall", 302, "gone")
    await off_loop(send, "oncall")
    await off_loop(queue_all_clear)
    receiver.redirect("oncall", 302, "gone")
    await off_loop(send, "oncall")
    await off_loop(
        lambda: outbox.add_test(Destination.objects.get(audience="oncall"), "kim", timezone.now())
    )
    await off_loop(send, "oncall")
    told = [(body["state"], body["reason"]) for _, body in receiver.attempts("oncall")]
    assert told == [("firing", "breached"), ("resolved", "by_hand"), ("firing", "test")]


@pytest.mark.parametrize("location", ["https://{host}{path}", "{path}/", "//www.{host}{path}"])
@pytest.mark.slow_but_first
async def test_page_that_meets_a_302_to_the_corrected_url_is_tried_again(receiver, location):
    """Many proxies send http on to https with a 302, and then nobody has been told."""
    url = URL(receiver.url("oncall"))
    location = location.format(host=url.authority, path=url.path)
    receiver.script("oncall", 302, headers={"Location": location})
    for _ in range(2):
        await off_loop(send, "oncall", True)
    [(found, _)] = await off_loop(states, "oncall")
    assert (len(receiver.requests["oncall"]), found) == (2, "sent")
