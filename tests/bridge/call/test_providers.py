import pytest

from bridge.call import commands, events
from bridge.call.events import Failure, Remedy
from bridge.call.health import Health
from tests.bridge.call.rig import ABORT, CLOSE, REFUSED, Rig

NO_QUOTA = Failure("insufficient_quota", remedy=Remedy.GIVE_UP)


def providers_tried(rig):
    return [command.provider for command in rig.sent(commands.OpenSession)]


def knock_down(health):
    for seconds in (0, 5, 10):
        health.failed(Failure("http_503"), seconds)


def test_provider_is_down_after_three_failures_that_span_ten_seconds():
    health = Health()
    for _ in range(50):
        health.failed(Failure("http_503"), 100)
    assert not health.down
    health.failed(Failure("http_503"), 110)
    assert (health.down, health.probe_at) == (True, 115)
    health.succeeded()
    health.failed(Failure("http_503"), 200)
    health.failed(Failure("http_503"), 300)
    assert not health.down


def test_fatal_error_moves_to_the_fallback_at_once_and_for_good():
    rig = Rig.greeted(providers=2)
    rig.caller_says("Hello?")
    rig.provider(events.ResponseDone("r", NO_QUOTA))
    assert providers_tried(rig) == [1]
    rig.provider(REFUSED)
    rig.wait(1)
    rig.provider(events.SessionError(NO_QUOTA))
    rig.wait(2)
    assert (providers_tried(rig), rig.record.outcome, len(rig.outages)) == ([1, 1], "lost", 1)


def test_providers_take_turns_from_the_second_failure():
    rig = Rig.greeted(providers=2)
    rig.provider(CLOSE)
    for _ in range(3):
        rig.provider(REFUSED)
        rig.wait(1.1)
    assert providers_tried(rig) == [0, 1, 0, 1]


def test_provider_that_is_down_is_skipped_until_a_reset_finds_it_back():
    rig = Rig(providers=2, speaks_first=False, reset_after_seconds=10)
    knock_down(rig.health[0])
    rig.stream_starts()
    rig.session_ready()
    rig.health[0].succeeded()
    rig.wait(10.1)
    assert (providers_tried(rig), rig.outages) == ([1, 0], [])


def test_new_call_goes_straight_to_the_last_resort_while_every_provider_is_down():
    rig = Rig(providers=2)
    for health in rig.health:
        knock_down(health)
    rig.stream_starts()
    rig.wait(1.1)
    assert (providers_tried(rig), rig.sounds) == ([], ["goodbye"])
    assert [(o.cause, o.detail, o.result) for o in rig.outages] == [
        ("provider_down", "http_503", "failed")
    ]


def test_spares_that_have_died_cost_no_wait_and_no_outage():
    rig = Rig()
    rig.stream_starts()
    for _ in range(2):
        rig.provider(events.SessionCreated(spare=True), ABORT)
    assert (rig.open, rig.outages) == ({3}, [])
    rig.provider(events.SessionCreated(spare=True), ABORT)
    assert len(rig.outages) == 1


@pytest.mark.parametrize(("wait_seconds", "replaced"), [(8.6, False), (86.4, True)])
def test_rate_limit_is_waited_out_on_hold_unless_it_is_long(wait_seconds, replaced):
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    rig.provider(
        events.ResponseDone("r", Failure("rate_limit_exceeded", "", Remedy.NONE, wait_seconds))
    )
    assert bool(rig.outages) is replaced
    if not replaced:
        rig.wait(8.5)
        assert not rig.sent(commands.CreateResponse)
        rig.wait(0.2)
        assert rig.sent(commands.CreateResponse)
        rig.answer(1)
        rig.wait(2)
        assert (rig.sounds, rig.outages) == (["hold", "answer"], [])


@pytest.mark.parametrize(
    ("failure", "cause"), [(None, "no_audio"), (Failure("incomplete"), "incomplete")]
)
def test_turns_without_audio_are_retried_and_then_a_fault(failure, cause):
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    for response in "abc":
        rig.provider(events.ResponseStarted(response), events.ResponseDone(response, failure))
        rig.wait(1.1)
    assert len(rig.sent(commands.CreateResponse)) == 2
    assert [outage.cause for outage in rig.outages] == [cause]


def test_answer_that_stops_is_replaced_and_its_late_remainder_dropped():
    rig = Rig.greeted()
    response, item = rig.answer(1, done=False)
    rig.wait(8.1)
    rig.provider(events.AnswerAudio(response, item, b"a" * 8000), session=1)
    rig.session_ready()
    rig.wait(2.1)
    assert (rig.sounds, rig.heard.count(b"a")) == (["answer", "hold", "apology"], 8000)
    assert rig.sent(commands.CreateResponse) == [commands.CreateResponse(2)]


def test_caller_who_keeps_saying_hello_does_not_hide_a_mute_session():
    rig = Rig.greeted()
    for _ in range(3):
        assert not rig.outages
        rig.caller_says("Hello?", seconds=6)
        rig.wait(3)
    rig.session_ready()
    assert [(outage.cause, outage.result) for outage in rig.outages] == [("no_reply", "recovered")]


def test_caller_who_talks_with_short_pauses_is_no_outage():
    rig = Rig.greeted()
    for _ in range(30):
        rig.caller_says("And another thing.")
        rig.wait(1)
    assert not rig.outages


def test_provider_refuses_only_when_it_has_twice_running():
    health, refusal = Health(), events.Failure("http_403", remedy=events.Remedy.GIVE_UP)
    seen = []
    for failure in (events.Failure("connect_timeout"), refusal, refusal):
        health.failed(failure, 0)
        seen.append(health.refuses)
    assert seen == [False, False, True]
