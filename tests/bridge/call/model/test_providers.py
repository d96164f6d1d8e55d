"""The choice of provider, rate limits, refusals and failed responses."""

import pytest

from bridge.call import commands, events
from bridge.call.events import Failure, Remedy
from bridge.call.model.provider_health import ProviderHealth
from tests.bridge.call.rig import ABORT, CLOSE, REFUSED, Rig

NO_QUOTA = Failure("insufficient_quota", remedy=Remedy.GIVE_UP)


def providers_tried(rig):
    return [command.provider for command in rig.sent(commands.OpenSession)]


def knock_down(health):
    for seconds in (0, 5, 10):
        health.failed(Failure("http_503"), seconds)


def test_provider_is_down_after_three_failures_that_span_ten_seconds():
    health = ProviderHealth()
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


def limited(rig, seconds):
    failure = Failure("rate_limited", "", Remedy.WAIT, seconds)
    rig.provider(events.ResponseDone(f"limited at {rig.now}", failure), session=min(rig.open))


def stays_limited(rig, seconds):
    """Refuses every request for a response for `seconds`, and returns how many there were."""
    ends_at, asked = rig.now + seconds, len(rig.sent(commands.CreateResponse))
    limited(rig, seconds)
    while rig.now < ends_at - 0.2 and rig.open:
        rig.wait(0.1)
        if len(rig.sent(commands.CreateResponse)) > asked:
            asked += 1
            limited(rig, ends_at - rig.now)
    return asked


@pytest.mark.parametrize(
    ("seconds", "sounds", "outages"),
    [(2, ["answer"], []), *((n, ["hold", "answer"], ["recovered"]) for n in (8.6, 15))],
)
def test_rate_limit_is_waited_out_in_the_same_session(seconds, sounds, outages):
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    refused = stays_limited(rig, seconds)
    assert refused == seconds // 10
    rig.wait(0.3)
    assert len(rig.sent(commands.CreateResponse)) == refused + 1
    rig.answer(1)
    rig.wait(2)
    assert (rig.sounds, [o.result for o in rig.outages], rig.session) == (sounds, outages, 1)


def test_wait_that_is_known_to_be_long_gets_music_as_soon_as_any_outage():
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    limited(rig, 9)
    rig.wait(1)
    assert rig.sounds == ["hold"]


def test_lasting_rate_limit_ends_in_the_last_resort_when_the_budget_does():
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    stays_limited(rig, 86.4)
    rig.wait(2)
    [outage] = rig.outages
    assert outage.ended_at - outage.started_at == pytest.approx(20, abs=0.3)
    assert (rig.sounds, rig.record.cause, rig.session) == (["hold", "goodbye"], "rate_limited", 1)


@pytest.mark.parametrize(
    "failure", [Failure("rate_limited", "", Remedy.WAIT, 4), Failure("server_error")]
)
def test_session_that_goes_mute_after_a_failure_is_replaced_although_the_caller_talks_on(failure):
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    rig.provider(events.ResponseDone("failed", failure))
    for _ in range(2):
        rig.caller_says("Hello?")
        rig.wait(5)
    assert 1 not in rig.open


def test_time_that_the_caller_talks_is_not_time_spent_on_a_rate_limit():
    rig = Rig.greeted()
    for seconds in (1, 25):
        rig.caller_says("It is a long story.", seconds)
        limited(rig, 0.8)
    rig.wait(1)
    rig.answer(1)
    assert (rig.record.outcome, rig.outages) == ("active", [])


def test_rate_limit_that_comes_as_an_error_is_waited_out_too():
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    rig.provider(events.SessionError(Failure("rate_limited", "", Remedy.WAIT, 9)))
    rig.wait(9.1)
    assert (rig.session, len(rig.sent(commands.CreateResponse))) == (1, 1)


def test_limited_session_is_kept_while_the_fallback_fails():
    rig = Rig.greeted(providers=2)
    rig.caller_says("Hello?")
    limited(rig, 5)
    for _ in range(2):
        rig.provider(REFUSED)
        rig.wait(2.6)
    rig.answer(1, session=1)
    assert (providers_tried(rig), rig.open) == ([1, 1, 1], {1})
    assert [(o.cause, o.result) for o in rig.outages] == [("rate_limited", "recovered")]


def test_call_does_not_alternate_between_two_limited_providers():
    rig = Rig.greeted(providers=2)
    rig.caller_says("Hello?")
    limited(rig, 600)
    rig.session_ready()
    rig.caller_says("Hello?", 0)
    stays_limited(rig, 600)
    rig.wait(2)
    assert (providers_tried(rig), rig.record.cause) == ([1], "rate_limited")


def test_filter_moves_the_call_to_the_fallback_after_three_tries():
    rig = Rig.greeted(providers=2)
    rig.caller_says("Hello?")
    for response in "abc":
        assert providers_tried(rig) == []
        rig.provider(events.ResponseDone(response, Failure("content_filter")))
        rig.wait(1.1)
    assert providers_tried(rig) == [1]


def test_refusal_in_mid_call_is_believed_the_second_time():
    rig = Rig.greeted()
    rig.provider(CLOSE)
    for _ in range(2):
        assert rig.record.outcome == "active"
        rig.provider(events.SessionError(NO_QUOTA))
        rig.wait(1.1)
    assert (rig.record.cause, providers_tried(rig)) == ("insufficient_quota", [0, 0])


def test_http_refusals_are_retried_until_the_provider_is_down():
    rig, refusal = Rig.greeted(), Failure("http_403", remedy=Remedy.GIVE_UP)
    rig.provider(CLOSE)
    for _ in range(3):
        rig.provider(events.SessionEnded(refusal, clean=False))
        rig.wait(1.1)
    assert rig.open == {5}
    knock_down(rig.health[0])
    rig.provider(events.SessionEnded(refusal, clean=False))
    rig.wait(1.1)
    assert rig.record.cause == "http_403"


@pytest.mark.parametrize(
    ("failure", "cause"), [(None, "no_audio"), (Failure("incomplete"), "incomplete")]
)
def test_turns_without_audio_are_retried_and_then_a_fault(failure, cause):
    rig = Rig.greeted()
    rig.caller_says("Hello?")
    for response in "abc":
        in_text = events.ResponseDone(response, failure, has_words=True)
        rig.provider(events.ResponseStarted(response), in_text)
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
    assert rig.sent(commands.CreateResponse) == [commands.CreateResponse(rig.session)]


def test_caller_who_keeps_saying_hello_does_not_hide_a_mute_session():
    rig = Rig.greeted()
    for _ in range(3):
        assert not rig.outages
        rig.caller_says("Hello?", seconds=6)
        rig.wait(3)
    rig.session_ready()
    assert [(outage.cause, outage.result) for outage in rig.outages] == [("no_reply", "recovered")]


@pytest.mark.parametrize(("begins_responses", "sessions"), [(False, 2), (True, 1)])
def test_brief_waits_add_up_only_if_no_response_begins(begins_responses, sessions):
    rig = Rig.greeted()
    for turn in range(2):
        rig.caller_says("Hello?", session=1)
        if begins_responses:
            rig.provider(events.ResponseStarted(f"thinking {turn}"))
        rig.wait(1.4)
    assert rig.session == sessions


def test_caller_who_talks_with_short_pauses_is_no_outage():
    rig = Rig.greeted()
    for _ in range(30):
        rig.caller_says("And another thing.")
        rig.wait(1)
    assert not rig.outages


def test_provider_counts_as_refusing_only_when_it_has_refused_twice_in_a_row():
    health, refusal = ProviderHealth(), events.Failure("http_403", remedy=events.Remedy.GIVE_UP)
    seen = []
    for failure in (events.Failure("connect_timeout"), refusal, refusal):
        health.failed(failure, 0)
        seen.append(health.refuses)
    assert seen == [False, False, True]
