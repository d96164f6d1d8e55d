"""Sessions that freeze, and sessions that are only slow."""

import pytest

from bridge.call import commands, events
from tests.bridge.call.rig import SPEECH, Rig


def frozen():
    rig = Rig.greeted()
    rig.provider(events.SignOfLife())
    rig.pongs = False
    return rig


def test_frozen_session_is_replaced_and_what_it_missed_is_replayed():
    rig = frozen()
    rig.wait(2.4, SPEECH)
    assert rig.open == {1}
    rig.wait(0.2)
    assert (rig.open, rig.outages) == ({1, 2}, [])
    rig.session_ready()
    [outage] = rig.outages
    assert (outage.cause, outage.recovery_seconds) == ("frozen", pytest.approx(2.6))
    assert (rig.open, rig.speech_seconds(2)) == ({2}, 2.4)


def test_session_that_answers_before_the_switch_only_stalled():
    rig = frozen()
    rig.wait(3.6)
    rig.pongs = True
    rig.provider(events.SignOfLife(), session=1)
    rig.wait(10)
    assert (rig.open, rig.outages, rig.sounds) == ({1}, [], ["hold"])
    assert len(rig.heard) < 8000


@pytest.mark.parametrize(("pong_seconds", "limit_seconds"), [(0.1, 2.5), (1.5, 4.5), (6, 10)])
def test_limit_follows_the_slowest_recent_pong(pong_seconds, limit_seconds):
    rig = frozen()
    rig.provider(events.Pong(rig.now - pong_seconds))
    rig.wait(limit_seconds - 0.1)
    assert rig.open == {1}
    rig.wait(0.2)
    assert rig.open == {1, 2}


def test_provider_that_never_answers_pings_is_left_alone():
    rig = Rig(speaks_first=False)
    rig.pongs = False
    rig.stream_starts()
    rig.session_ready()
    rig.wait(12)
    assert (rig.open, rig.outages) == ({1}, [])


def test_our_own_stall_is_not_blamed_on_the_session():
    rig = frozen()
    rig.stall_our_own_loop(6)
    rig.wait(1)
    assert not rig.sent(commands.OpenSession)


def test_caller_hangs_up_on_a_frozen_session():
    rig = frozen()
    rig.wait(3)
    rig.twilio(events.HungUp())
    assert (rig.record.outcome, rig.outages[0].result, rig.open) == (
        "abandoned",
        "abandoned",
        set(),
    )


def test_sessions_that_each_freeze_end_in_the_last_resort():
    rig = frozen()
    for _ in range(120):
        rig.wait(0.5)
        if len(rig.open) == 2:
            rig.session_ready()
    assert (rig.record.outcome, rig.outages[-1].result) == ("lost", "failed")


def test_fallback_is_not_expected_to_answer_pings_because_the_first_did():
    rig = Rig.greeted(providers=2)
    rig.pongs = False
    rig.provider(events.SessionError(events.Failure("quota", remedy=events.Remedy.GIVE_UP)))
    rig.session_ready()
    rig.wait(30)
    assert (rig.open, len(rig.outages)) == ({2}, 1)


def test_speech_that_is_never_reported_to_end():
    rig = Rig.greeted()
    rig.starts_speaking()
    rig.wait(20, SPEECH)
    assert not rig.sent(commands.CreateResponse)
    rig.wait(6)
    assert rig.sent(commands.CreateResponse)
